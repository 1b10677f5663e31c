//! What a plan's own dry runs cannot show: the server does not look at an object whose namespace or CRD is still to be
//! made, nor at the pods that a template will give.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::{
    api,
    api::{PROFILE_NAMESPACE, PoolSpec, SandboxTemplate, SandboxWarmPool, keys},
    apply::{Plan, Write, dry_run},
    cluster::abilities::Abilities,
    finding::{Finding, Reason},
    id::Id,
    install::observe::Install,
    k8s::{
        ApiError, Connection, ContainerExt, Detail, Fault, Meta, NodeExt, Object, Quantity, Typed, items, kinds, text,
    },
    ownership::Installation,
};

/// Every cluster has it.
const STAND_IN_NAMESPACE: &str = "default";

pub(super) fn written(plan: &Plan) -> impl Iterator<Item = &Object> {
    plan.writes().filter_map(|write| match write {
        Write::Create(object) | Write::Update(_, object) => Some(object),
        _ => None,
    })
}

/// The faults of what comes from a manifest or a profile of the user's.
pub(super) async fn check_users_files(install: &Install, live: &Installation, plan: &Plan) -> Result<Vec<Finding>> {
    let is_users = |object: &&Object| {
        let is_built_in =
            if object.id.is_in(PROFILE_NAMESPACE) { install.profile.is_built_in } else { install.manifest.built_in };
        // What a user writes reaches only templates and pools, and a key must go to no other namespace.
        let is_made_by_us = (object.meta.label(keys::POOL).is_some() && !api::KINDS.contains(&object.id.kind))
            || api::gateway_ids().contains(&object.id);
        !is_built_in && !is_made_by_us && ![kinds::CRD, kinds::NAMESPACE].contains(&object.id.kind)
    };
    let mut problems = Vec::new();
    for object in written(plan).filter(is_users) {
        let faults = faults_of(install, live, object).await?;
        problems.extend(faults.into_iter().map(|fault| Finding::about(&object.id, Reason::WriteFailed, fault)));
    }
    Ok(problems)
}

/// For the pools of a plan that ask for root or for a folder of the machine. Only the API server knows its policy for a
/// namespace that has no labels. A setup runs as root too, in a temporary pool that is checked in its turn.
pub(super) async fn refusal_by_pod_security(cluster: &Connection, plan: &Plan) -> Option<Plan> {
    let mut problems = Vec::new();
    for template in
        written(plan).filter(|object| object.id.kind == api::TEMPLATE && api::is_from_pool_file(&object.meta))
    {
        let pod = pod_of(template, &format!("{}-dry-run", template.id.name));
        let has_folder = pod.items("/spec/volumes").iter().any(|volume| volume["hostPath"].is_object());
        if (has_folder || pod.at("/spec/securityContext/runAsNonRoot") != true)
            && let Err(rejection) = dry_run(cluster, &Write::create(pod)).await
            && let Some((_, why)) = rejection.message.split_once("violates ")
        {
            let pool = template.meta.annotation(keys::SETS_UP).unwrap_or(&template.id.name);
            let why = format!("it violates {why}");
            problems.push(Finding::about(&api::POOL.at(PROFILE_NAMESPACE, pool), Reason::Forbidden, why));
        }
    }
    let summary = format!(
        "Pod Security forbids these pools in namespace {PROFILE_NAMESPACE}: `user: root`, `user: image` and `setup` need its \
         level baseline, and a folder in `volumes` privileged. Leave them out, or ask the cluster's administrator"
    );
    (!problems.is_empty()).then(|| Plan::refusal(summary, problems))
}

async fn faults_of(install: &Install, live: &Installation, object: &Object) -> Result<Vec<String>> {
    let crd = api::crd_id(&object.id.kind);
    let mut faults = Vec::new();
    if let Some(crd) = install.manifest.crds().iter().find(|it| it.id == crd && live.object(&crd).is_none()) {
        let version = crd.items("/spec/versions").iter().find(|version| version["name"] == *object.id.kind.version);
        match version {
            Some(version) => faults = schema_faults(&object.body, &version["schema"]["openAPIV3Schema"], ""),
            None => faults.push(format!("its apiVersion must be {}/{}", object.id.kind.group, api::VERSION)),
        }
        // Its name and marks are held to the same rules as any kind's.
        let id = Id { kind: kinds::CONFIG_MAP, ..object.id.clone() };
        faults.extend(validation_error(install, Object { id, meta: object.meta.clone(), body: json!({}) }).await);
    } else {
        faults.extend(validation_error(install, object.clone()).await);
    }
    if faults.is_empty() && object.id.kind == api::TEMPLATE {
        let mut pod = pod_of(object, &format!("{}-dry-run", object.id.name));
        // The stand-in namespace lacks it.
        pod.merge(&json!({"spec": {"serviceAccountName": null}}));
        faults.extend(validation_error(install, pod).await.map(|why| format!("its pods would be rejected: {why}")));
    }
    if faults.is_empty() && object.id.kind == api::POOL {
        let template = api::TEMPLATE.at(PROFILE_NAMESPACE, &object.read_spec::<PoolSpec>()?.sandbox_template_ref.name);
        let is_in_profile = install.profile.ids().contains(&template);
        if !is_in_profile && install.cluster.get(&template, Detail::Metadata).await?.is_none() {
            faults.push(format!("neither the profile nor the cluster has its {template}"));
        }
    }
    Ok(faults)
}

/// Why the server would reject an object in any namespace. This one's policies, and our rights in it, do not count.
async fn validation_error(install: &Install, mut object: Object) -> Option<String> {
    object.id.namespace = object.id.namespace.map(|_| STAND_IN_NAMESPACE.into());
    object.meta.namespace = object.id.namespace.clone();
    let kind = object.id.kind.clone();
    match dry_run(&install.cluster, &Write::create(object)).await.err()? {
        ApiError { code: 404, .. } => Some(format!("the cluster has no kind {} in {}", kind.name, kind.api_version())),
        ApiError { fault: Fault::InvalidObject, message, .. } => Some(message),
        _ => None,
    }
}

/// As JSON, so that the server sees each fault. Empty folders stand in for the volumes that a controller would claim.
pub(super) fn pod_of(template: &Object, name: &str) -> Object {
    let id = kinds::POD.at(PROFILE_NAMESPACE, name);
    let mut pod = Object::new(id, json!({"spec": template.at("/spec/podTemplate/spec")}));
    let marks = |part: &str| serde_json::from_value(template.at("/spec/podTemplate/metadata")[part].clone()).ok();
    pod.meta.labels = marks("labels");
    pod.meta.annotations = marks("annotations");
    let claimed = Vec::from_iter(template.items("/spec/volumeClaimTemplates").iter().map(|it| &it["metadata"]["name"]));
    let others = items(&pod.body["spec"]["volumes"]).iter().filter(|volume| !claimed.contains(&&volume["name"]));
    let volumes =
        Value::from_iter(others.cloned().chain(claimed.iter().map(|name| json!({"name": name, "emptyDir": {}}))));
    pod.merge(&json!({"spec": {"volumes": volumes}}));
    pod
}

/// The templates whose sandboxes fit no node, on a cluster that gets no other nodes.
pub(super) fn too_large(plan: &Plan, abilities: &Abilities) -> Vec<Finding> {
    let is_ours = abilities.is_local() || abilities.is_our_k3d();
    let is_emptied =
        written(plan).any(|object| object.read::<SandboxWarmPool>().is_ok_and(|pool| pool.spec.replicas == 0));
    if !is_ours || is_emptied {
        return Vec::new();
    }
    let nodes = abilities.typed_nodes();
    let amount = |amount: Option<&str>| amount?.parse::<Quantity>().ok();
    let mut problems = Vec::new();
    for template in written(plan).filter_map(|object| object.read::<SandboxTemplate>().ok()) {
        let container = template.spec.blueprint.own_container().unwrap_or_default();
        for resource in ["cpu", "memory"] {
            let Some(request) = amount(container.request_of(resource)) else { continue };
            let has_room = |node: &Node| amount(node.allocatable(resource)).is_none_or(|it| it.value >= request.value);
            if !nodes.iter().any(has_room) {
                let setting = match (api::is_from_pool_file(&template.metadata), resource) {
                    (false, _) => format!("--{resource}"),
                    (true, "cpu") => "cpuRequest".into(),
                    (true, _) => resource.into(),
                };
                let why = format!("no node has {} of {resource}; give a lower {setting}", request.text);
                problems.push(Finding::about(&template.id(), Reason::Unhealthy, why));
            }
        }
    }
    problems
}

/// What the API server would reject for its shape, under a CRD that it does not have yet. `path` names `value`.
fn schema_faults(value: &Value, schema: &Value, path: &str) -> Vec<String> {
    if value.is_null() || schema["x-kubernetes-preserve-unknown-fields"] == true {
        return Vec::new();
    }
    let (wanted, fits) = match text(&schema["type"]) {
        "object" => ("a mapping", value.is_object()),
        "array" => ("a list", value.is_array()),
        "string" => ("text; put it in quotes", value.is_string()),
        "integer" => ("a whole number", value.is_i64()),
        "number" => ("a number", value.is_number()),
        "boolean" => ("true or false", value.is_boolean()),
        _ if schema["x-kubernetes-int-or-string"] == true => {
            ("a whole number or text", value.is_i64() || value.is_string())
        }
        _ => ("", true),
    };
    if !fits {
        return vec![format!("{path} must be {wanted}")];
    }
    let choices = items(&schema["enum"]);
    if !choices.is_empty() && !choices.contains(value) {
        return vec![format!("{path} must be one of {}", schema["enum"])];
    }
    let mut found = Vec::new();
    for (index, item) in items(value).iter().enumerate() {
        found.extend(schema_faults(item, &schema["items"], &format!("{path}[{index}]")));
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            Some(schema) => found.extend(schema_faults(field, schema, &format!("{path}.{name}"))),
            None => found.push(format!("{path}.{name} is not a known field")),
        }
    }
    let is_missing = |name: &&str| value[name].is_null() && schema["properties"][name]["default"].is_null();
    found.extend(
        items(&schema["required"]).iter().map(text).filter(is_missing).map(|name| format!("{path}.{name} is missing")),
    );
    found
}
