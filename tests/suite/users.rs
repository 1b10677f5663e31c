//! Several users of k3d-gpu on one cluster.
