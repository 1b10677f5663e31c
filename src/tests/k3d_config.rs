//! What k3d and the balloons chart are given, held against their schemas.

use crate::cluster::k3d::{add_ons, config};
use serde_json::Value;

use super::fixtures::*;

#[test]
fn the_config_and_the_balloons_values_fit_their_schemas() {
    let variables = |name: &str| match name {
        "K3D_GPU_VOLUMES" => Some("/data/$HOME:/data,/m@2:/models:rw".into()),
        "K3D_GPU_NODE_LABELS" => Some("team=ml".into()),
        "K3D_GPU_K3S_ARGS" => Some("--disable=metrics-server  --debug".into()),
        "HTTPS_PROXY" => Some("http://me:s3cret@proxy.test".into()),
        _ => None,
    };
    let config = config::simple("gpu", 6550, true, "300s", variables).unwrap();
    assert!(
        !config.contains("s3cret")
            && config.contains("/data/${K3D_GPU_DOLLAR}HOME:/data:ro")
            && config.contains("\"--debug\"")
            && config.contains("--kubelet-arg=pod-max-pids=2048")
    );
    assert!(
        config::simple("gpu", 6550, false, "300s", |name| (name == "K3D_GPU_VOLUMES").then(|| "/only".into())).is_err()
    );
    let chart = add_ons::balloons(&"8-15".parse().unwrap()).unwrap().remove(0);
    let values = yaml(chart.text("/spec/valuesContent")).remove(0);
    assert_eq!(values["extraEnv"]["OVERRIDE_SYS_ATOM_CPUS"], "\"8-15\"");

    if let Some(schema) = outside_data("k3d/v1alpha5.schema.json") {
        jsonschema::validate(&yaml_file(&schema), &serde_json::from_str(&config).unwrap()).unwrap();
    }
    if let Some(crd) = outside_data("nri/config.nri_balloonspolicies.yaml") {
        let mut schema =
            yaml_file(&crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take();
        forbid_unknown_fields(&mut schema);
        jsonschema::validate(&schema, &values["config"]).unwrap();
    }
}

/// The API server would drop them without a word.
fn forbid_unknown_fields(schema: &mut Value) {
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(forbid_unknown_fields);
        schema["additionalProperties"] = false.into();
    }
    schema.get_mut("items").into_iter().for_each(forbid_unknown_fields);
}
