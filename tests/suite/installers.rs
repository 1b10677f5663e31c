//! Real installers, and the shell k3d-gpu, on the same cluster.

use crate::support::{fixtures::*, *};

/// A chart laid out as upstream's is, with the CRDs in `crds/`.
fn write_chart(cluster: &Cluster, image: &str) {
    cluster.write("chart/Chart.yaml", "apiVersion: v2\nname: agent-sandbox\nversion: 0.5.0\n");
    // Helm takes over only the fields that it changes, and upstream's schemas are not ours to the byte.
    let described = |mut crd: Value| {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "From the chart".into();
        crd
    };
    for (folder, objects) in [
        ("crds", crds().into_iter().map(described).collect()),
        ("templates", controller_in("{{ .Release.Namespace }}", image)),
    ] {
        for (index, object) in objects.iter().enumerate() {
            cluster.write(&format!("chart/{folder}/{index}.yaml"), to_yaml(object).unwrap());
        }
    }
}

#[test]
fn a_helm_release_is_refused_adopted_and_kept_and_its_leftover_crds_are_reclaimed() {
    let cluster = SharedCluster::empty();
    cluster.import_controller_as(EAT_IMAGE);
    write_chart(&cluster, EAT_IMAGE);
    cluster.helm("install sandbox ./chart -n tools --create-namespace");
    let of_helm = || {
        [
            identities(&cluster, "crd,clusterrole,clusterrolebinding"),
            identities(&cluster, "deployment,sa,service -n tools"),
        ]
    };
    let before = of_helm();
    refused(&cluster, "sandbox up")
        .says(&["Helm release \"sandbox\" (namespace tools)", "helm uninstall sandbox -n tools"]);
    refused(&cluster, "sandbox up --reclaim");
    cluster.k3d("sandbox up --adopt").ok();
    cluster
        .k3d("sandbox down -o json")
        .ok()
        .lists("kept", &["foreign-controller Deployment", "foreign-crd", "foreign-object ClusterRole "]);
    assert_eq!(of_helm(), before);

    cluster.helm("uninstall sandbox -n tools --wait");
    let leftovers = identities(&cluster, "crd");
    let refusal = refused(&cluster, "sandbox up").says(&CRDS).says(&["cannot help"]);
    assert_eq!(refusal.json()["waysOut"][0][0], "k3d-gpu sandbox up --reclaim");
    cluster.k3d("sandbox up --reclaim").ok();
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up").ok())), [""; 0]);
    cluster.k3d("sandbox down -o json").ok().lists("kept", &["foreign-crd"]);
    assert_eq!(identities(&cluster, "crd"), leftovers);
    assert_eq!(remains(&cluster).len(), 4);
}

#[test]
fn crds_that_were_borrowed_and_widened_do_not_stand_in_their_owners_way() {
    let cluster = SharedCluster::empty();
    write_chart(&cluster, EAT_IMAGE);
    let older = cluster.path("chart/crds/0.yaml");
    let mut crd = yaml_file(&older);
    let fields = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties").unwrap();
    json_patch::merge(fields, &json!({"failedPodPolicy": null}));
    std::fs::write(older, crd.to_string()).unwrap();
    let install = || cluster.helm("install sandbox ./chart -n tools --create-namespace");
    let uninstall = || cluster.helm("uninstall sandbox -n tools --wait");
    install();
    uninstall();
    cluster.k3d("sandbox up --reclaim --no-wait -o json").ok().lists("changes", &["widened CustomResourceDefinition"]);
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up --no-wait").ok())), [""; 0]);
    cluster.k3d("sandbox down").ok();
    install();

    // As a run that was killed in between leaves it, and as the first release did.
    uninstall();
    let widening = r#"[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/description","value":"wider"}]"#;
    cluster.kubectl(&format!("patch crd {} --field-manager k3d-gpu --type json -p '{widening}'", CRDS[0]));
    cluster.k3d("sandbox down -o json").ok().lists("changes", &["configured CustomResourceDefinition"]);
    install();
}

#[test]
fn an_install_that_helm_takes_over_is_helms() {
    let cluster = SharedCluster::empty();
    write_chart(&cluster, EAT_IMAGE);
    for flag in ["--force-conflicts", "--server-side=false"] {
        cluster.k3d("sandbox up --no-wait").ok();
        cluster.helm(&format!("install theirs ./chart -n {SYSTEM} --take-ownership {flag}"));
        let before = [identities(&cluster, "crd"), identities(&cluster, &format!("deployment -n {SYSTEM}"))];
        refused(&cluster, "sandbox up").says(&["Helm release \"theirs\""]);
        cluster.k3d("sandbox down").ok().says(&["theirs"]);
        assert_eq!([identities(&cluster, "crd"), identities(&cluster, &format!("deployment -n {SYSTEM}"))], before);
        cluster.helm(&format!("uninstall theirs -n {SYSTEM}"));
        cluster.kubectl("delete crd --all");
    }
}

#[test]
fn our_pinned_image_is_anothers_when_another_applied_it() {
    let cluster = SharedCluster::empty();
    cluster.apply(&[namespace(SYSTEM)]);
    let controller = manifest().into_iter().find(|it| it["kind"] == "Deployment").unwrap();
    for (manager, metadata, owner) in [
        (
            "argocd-controller",
            json!({"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:x/y"}}),
            "Argo CD application \"shop\"",
        ),
        ("argocd-controller", json!({}), "Argo CD"),
        (
            "kustomize-controller",
            json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "infra"}}),
            "Flux Kustomization \"infra\"",
        ),
        (
            "deploy@node-1",
            json!({"annotations": {"objectset.rio.cattle.io/owner-name": "sandbox"}}),
            "k3s addon \"sandbox\"",
        ),
        ("Terraform", json!({}), "Terraform"),
        ("home-made", json!({"labels": {LABEL: "k3d-gpu"}}), "home-made"),
    ] {
        cluster.apply_with(
            &format!("--server-side --field-manager {manager}"),
            &[merged(controller.clone(), json!({"metadata": metadata}))],
        );
        assert!(text(&refused(&cluster, "sandbox up").json()["problems"][0]["owner"]).contains(owner), "{owner}");
        assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox down").ok().says(&[owner]))), [""; 0]);
        cluster.kubectl(&format!("delete {CONTROLLER}"));
    }
}

#[test]
fn a_restart_a_scale_and_a_mirror_leave_it_ours_but_another_image_does_not() {
    let cluster = SharedCluster::for_many_installs();
    let up = "sandbox up --no-wait --controller upstream";
    let image = || text(&cluster.get(CONTROLLER)["spec"]["template"]["spec"]["containers"][0]["image"]).to_owned();
    let set_image = |image: &str| cluster.kubectl(&format!("set image {CONTROLLER} agent-sandbox-controller={image}"));
    cluster.k3d(up).ok();
    let mirrored = pinned_image().replace("registry.k8s.io", "mirror.example.com/cache");
    cluster.kubectl(&format!("rollout restart {CONTROLLER}"));
    cluster.kubectl(&format!("scale {CONTROLLER} --replicas 2"));
    set_image(&mirrored);
    assert_eq!(cluster.k3d("sandbox owner").ok().stdout, "k3d-gpu\n");
    cluster.k3d(up).ok();
    assert_eq!((image(), &cluster.get(CONTROLLER)["spec"]["replicas"]), (mirrored, &json!(2)));

    set_image("example.com/patched:1");
    refused(&cluster, up).lists("problems", &["taken-over Deployment"]).says(&["--reclaim"]);
    cluster.k3d(&format!("{up} --reclaim")).ok().says(&["example.com/patched:1"]);
    assert_eq!(image(), pinned_image());

    cluster.kubectl(&format!("annotate {CONTROLLER} --overwrite k3d-gpu.io/version=99.0.0"));
    refused(&cluster, up).lists("problems", &["newer-install"]);

    cluster.apply(&controller_in(SYSTEM, EAT_IMAGE));
    assert_eq!(cluster.get(CONTROLLER)["metadata"]["labels"][LABEL], "k3d-gpu");
    refused(&cluster, up).lists("problems", &["taken-over Deployment"]).says(&[EAT_IMAGE]);
    refused(&cluster, &format!("{up} --reclaim"));
    cluster
        .k3d("sandbox down -o json")
        .ok()
        .lists("kept", &["taken-over Deployment", "in-use CustomResourceDefinition"]);
    assert_eq!((image().as_str(), cluster.list("crd").len()), (EAT_IMAGE, 4));
}

#[test]
fn what_the_shell_tool_left_is_upgraded_in_place_and_removed() {
    let cluster = SharedCluster::empty();
    let earlier = k3d_gpu::testing::image("earlier-controller").unwrap();
    for (image, labelled, upgrade) in [
        (&earlier, false, true),
        (&pinned_image(), true, true),
        (&earlier, true, false),
        (&pinned_image(), false, false),
    ] {
        let mut shell =
            [vec![namespace(SYSTEM), namespace("agent-sandbox")], crds(), controller_in(SYSTEM, image)].concat();
        let controller = shell.last_mut().unwrap();
        controller["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "STALE", "value": "1"}]);
        cluster.apply(&shell);
        if labelled {
            cluster.kubectl(&format!("label {CONTROLLER} {LABEL}=k3d-gpu"));
        }
        cluster.await_crds();
        let cores = json!({"spec": {"podTemplate": {"metadata": {"labels": {"k3d-gpu.io/cores": "efficient"}}}}});
        let secret =
            object("v1", "Secret", "agent-sandbox", "k3d-gpu-llm", json!({"stringData": {"OPENAI_API_KEY": "old"}}));
        cluster.apply(&[
            merged(template("agent-sandbox", "python-ecores"), cores),
            pool("agent-sandbox", "python-ecores", "python-ecores", 1),
            secret,
        ]);
        assert_eq!(cluster.k3d("sandbox owner").ok().stdout, "k3d-gpu\n");
        if upgrade {
            // The pinned image cannot be pulled here, so a controller outside the cluster does its work meanwhile.
            let stand_in = controller::start(&cluster, &controller::builtin(), "--leader-elect=false");
            cluster.apply(&[claim("agent-sandbox", "work", "python-ecores")]);
            let sandbox =
                cluster.await_ready("sandboxclaim work -n agent-sandbox")["status"]["sandbox"]["name"].clone();
            drop(stand_in);
            let uids = || {
                [CONTROLLER, &format!("pod {} -n agent-sandbox", text(&sandbox))]
                    .map(|it| cluster.get(it)["metadata"]["uid"].clone())
            };
            let before = uids();
            cluster
                .k3d("sandbox up -o json")
                .ok()
                .lists("changes", &["labelled ClusterRole ", "labelled Secret", "configured Deployment"]);
            assert_eq!(uids(), before);
            let container = &cluster.get(CONTROLLER)["spec"]["template"]["spec"]["containers"][0];
            assert_eq!((text(&container["image"]), &container["env"]), (&*cluster.builtin().controller, &Value::Null));
            assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up").ok())), [""; 0]);
        }
        cluster.k3d("sandbox down --strict").ok();
        assert_nothing_remains(&cluster);
    }
}

#[test]
fn unmarked_crds_are_widened_and_never_labelled_or_deleted() {
    let cluster = SharedCluster::empty();
    let mut theirs = upstream_crds("v0.5.0").unwrap_or_else(crds);
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    json_patch::merge(
        theirs[0].pointer_mut(spec).unwrap(),
        &json!({"theirOwn": {"type": "string"}, "failedPodPolicy": null}),
    );
    cluster.apply(&theirs);
    cluster.await_crds();

    let stored = |versions: Value| {
        cluster.kubectl(&format!(
            "patch crd {} --subresource status --type merge -p '{}'",
            CRDS[1],
            json!({"status": {"storedVersions": versions}})
        ))
    };
    if theirs[1]["spec"]["versions"][1].is_null() {
        let alpha = merged(theirs[1]["spec"]["versions"][0].clone(), json!({"name": "v1alpha1", "storage": false}));
        theirs[1]["spec"]["versions"].as_array_mut().unwrap().push(alpha);
        cluster.apply(&theirs);
    }
    stored(json!(["v1alpha1", "v1beta1"]));
    refused(&cluster, "sandbox up")
        .lists("problems", &["stored-version CustomResourceDefinition sandboxclaims"])
        .says(&["v1alpha1"]);
    stored(json!(["v1beta1"]));

    cluster.k3d("sandbox up -o json").ok().lists("changes", &["widened CustomResourceDefinition sandboxes"]);
    let live = cluster.get(&format!("crd {}", CRDS[0]));
    assert!(
        live.pointer(spec)
            .is_some_and(|fields| fields["theirOwn"].is_object() && fields["failedPodPolicy"].is_object())
    );
    assert!(live["metadata"]["labels"][LABEL].is_null());
    assert_eq!(cluster.writes_during(|| drop(cluster.k3d("sandbox up").ok())), [""; 0]);
    cluster.k3d("sandbox down -o json").ok().lists("kept", &["unmarked CustomResourceDefinition"]);
    assert_eq!(remains(&cluster).len(), 4);
    cluster.apply_with("--server-side --field-manager their-tool", &theirs);
}
