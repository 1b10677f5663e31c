//! A made-up cluster that plans can be run on. Each object is made knowing whose it is; the rules must find that out.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    api,
    apply::{Plan, Write},
    cluster::abilities::Abilities,
    fixtures::*,
    id::{Id, Kind},
    install::{
        down::{
            inventory::{Contents, Inventory, Snapshot},
            plan::plan_down,
            removal::DownOptions,
        },
        manifest::Manifest,
        up::{options::Options, plan::plan_up},
    },
    k8s::{Meta, Object, kinds},
    ownership::{Installation, ObjectSummary, is_controller},
    pool::profile::Profile,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MadeBy {
    Nobody,
    Us,
    Kubectl,
    Helm,
    /// Over our label, which stays.
    ArgoOverUs,
    /// Known only by the manager of the field that defines the object. Other objects stay ours.
    TerraformOverUs,
    /// A CRD of kubectl's that an earlier run widened, and still has a hold on.
    Lender,
    /// Its owners are gone, or will go: nobody misses it.
    Garbage,
}

/// What someone's object in the profile's namespace names as an owner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Parent {
    OurTemplate,
    DeletedConfigMap,
    /// Alive and cluster-scoped, while a namespaced kind of another group has its kind's name.
    Namesake(&'static str),
}

/// Where the volume of a claim on our pool is declared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Volume {
    Nowhere,
    Claim,
    Template,
    Sandbox,
    Pod,
    /// Made by hand, and given to the Sandbox by an owner reference.
    Adopted,
}

pub(crate) const THEIR_IMAGE: &str = "example.com/agent-sandbox-controller:v0.5.0";
const NAMESPACED_BUCKET: Kind = Kind::new("b.example.com", "v1", "Bucket", "buckets");

fn manager(name: &str, fields: Value) -> Value {
    json!({"manager": name, "operation": "Update", "fieldsV1": fields})
}

fn set_managers(object: &mut Object, entries: &[Value]) {
    object.meta.managed_fields = serde_json::from_value(json!(entries)).unwrap();
}

fn defining_field(id: &Id) -> Option<Value> {
    match &*id.kind.name {
        "CustomResourceDefinition" => Some(json!({"f:spec": {"f:versions": {}}})),
        "ClusterRole" => Some(json!({"f:rules": {}})),
        "Service" => Some(json!({"f:spec": {"f:selector": {}}})),
        "SandboxWarmPool" => Some(json!({"f:spec": {"f:sandboxTemplateRef": {}}})),
        _ => None,
    }
}

fn owned_by(object: Value, owners: &[Id]) -> Object {
    let reference = |id: &Id| json!({"apiVersion": id.kind.api_version(), "kind": id.kind.name, "name": id.name, "uid": uid_of(id)});
    let references = Vec::from_iter(owners.iter().map(reference));
    Object::parse(merged(object, json!({"metadata": {"ownerReferences": references}}))).unwrap()
}

fn uid_of(id: &Id) -> String {
    id.path()
}

pub(crate) fn is_held_by_us(object: &Object) -> bool {
    object.meta.managed_fields.iter().flatten().any(|entry| entry.manager.as_deref() == Some("k3d-gpu"))
}

pub(crate) struct World {
    pub(crate) objects: BTreeMap<Id, (Object, MadeBy)>,
    manifest: Manifest,
    profile: Profile,
}

fn small_manifest() -> Manifest {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, schemaless_manifest()).unwrap();
    Manifest::load(Some(file.path())).unwrap()
}

impl World {
    pub(crate) fn new(makers: &[MadeBy], extras: &[bool]) -> Self {
        let mut world =
            Self { objects: BTreeMap::new(), manifest: small_manifest(), profile: Profile::load().unwrap() };
        world.execute(&world.up(&Options::default()));
        for ((id, (mut object, _)), maker) in std::mem::take(&mut world.objects).into_iter().zip(makers) {
            let maker = match maker {
                MadeBy::TerraformOverUs if defining_field(&id).is_none() => &MadeBy::Us,
                MadeBy::Lender if id.kind != kinds::CRD => &MadeBy::Nobody,
                _ => maker,
            };
            if [MadeBy::Kubectl, MadeBy::Helm, MadeBy::Lender].contains(maker) {
                (object.meta.labels, object.meta.annotations) = (None, None);
                // Neither our pinned image nor the shell tool's pod label, which would make it ours.
                let body =
                    object.body.to_string().replace(&pinned_image(), THEIR_IMAGE).replace("k3d-gpu.io/cores", "cores");
                object.body = serde_json::from_str(&body).unwrap();
            }
            match maker {
                MadeBy::Nobody => continue,
                MadeBy::Helm => object.meta.set_annotation("meta.helm.sh/release-name", "theirs"),
                MadeBy::ArgoOverUs => object.meta.set_annotation("argocd.argoproj.io/tracking-id", "theirs"),
                MadeBy::TerraformOverUs => {
                    set_managers(&mut object, &[manager("Terraform", defining_field(&id).unwrap())])
                }
                MadeBy::Lender => {
                    let creator = manager("kubectl-create", json!({"f:spec": {"f:group": {}}}));
                    set_managers(&mut object, &[creator, manager("k3d-gpu", defining_field(&id).unwrap())]);
                }
                _ => {}
            }
            world.objects.insert(id, (object, *maker));
        }
        let others = [
            sandbox("team", "theirs"),
            template("agent-sandbox", "theirs"),
            claim("agent-sandbox", "theirs", "their-pool"),
            pod(SYSTEM, "router"),
            object("v1", "ConfigMap", "agent-sandbox", "notes", json!({})),
            object("v1", "Secret", SYSTEM, "theirs", json!({})),
            controller_in("team", THEIR_IMAGE).pop().unwrap(),
        ];
        for (other, _) in others.into_iter().zip(extras).filter(|(_, present)| **present) {
            world.put(Object::parse(other).unwrap(), MadeBy::Kubectl);
        }
        world.drop_the_homeless();
        world
    }

    pub(crate) fn is_ours(&self, id: &Id) -> bool {
        self.objects.get(id).is_some_and(|(_, maker)| *maker == MadeBy::Us)
    }

    pub(crate) fn add_dependent(&mut self, index: usize, parents: &[Parent]) {
        let template = api::TEMPLATE.at(PROFILE, api::CPU_POOL);
        let id_of = |parent: &Parent| match *parent {
            Parent::OurTemplate => template.clone(),
            Parent::DeletedConfigMap => Kind::parse("v1", "ConfigMap").at(PROFILE, "deleted"),
            Parent::Namesake(name) => Kind::parse("a.example.com/v1", name).named("live"),
        };
        let is_anchored = parents.iter().any(|parent| matches!(parent, Parent::Namesake(_)));
        let secret = object("v1", "Secret", PROFILE, &format!("dependent-{index}"), json!({}));
        let secret = owned_by(secret, &Vec::from_iter(parents.iter().map(id_of)));
        self.put(secret, if is_anchored { MadeBy::Kubectl } else { MadeBy::Garbage });
    }

    pub(crate) fn add_claim(&mut self, volume: Volume) {
        let (template, pool) = (api::TEMPLATE.at(PROFILE, api::CPU_POOL), api::POOL.at(PROFILE, api::CPU_POOL));
        if !self.is_ours(&template) || !self.is_ours(&pool) {
            return;
        }
        let declaring = |object: Value, place: Volume| {
            let volumes =
                json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": volume_spec()}]}});
            if volume == place { merged(object, volumes) } else { object }
        };
        let maker = if volume == Volume::Nowhere { MadeBy::Garbage } else { MadeBy::Kubectl };
        let claim = Object::parse(declaring(claim(PROFILE, "work", api::CPU_POOL), Volume::Claim)).unwrap();
        let sandbox = owned_by(declaring(sandbox(PROFILE, "work"), Volume::Sandbox), std::slice::from_ref(&claim.id));
        let pod = owned_by(pod(PROFILE, "work"), std::slice::from_ref(&sandbox.id));
        if let Volume::Pod | Volume::Adopted = volume {
            let owner = if volume == Volume::Pod { &pod.id } else { &sandbox.id };
            let data = object("v1", "PersistentVolumeClaim", PROFILE, "data-work", json!({}));
            self.put(owned_by(data, std::slice::from_ref(owner)), maker);
        }
        let declared = declaring(self.objects[&template].0.to_json(), Volume::Template);
        self.put(Object::parse(declared).unwrap(), MadeBy::Us);
        for object in [claim, sandbox, pod] {
            self.put(object, maker);
        }
    }

    /// As the garbage collector does.
    pub(crate) fn drop_orphans(&mut self) {
        for _generation in 0..3 {
            let uids = Vec::from_iter(self.objects.keys().map(uid_of));
            self.objects.retain(|_, (object, _)| {
                let owners = object.meta.owner_references.as_deref().unwrap_or_default();
                owners.is_empty() || owners.iter().any(|owner| owner.name == "live" || uids.contains(&owner.uid))
            });
        }
    }

    pub(crate) fn put(&mut self, mut object: Object, maker: MadeBy) {
        object.meta.uid = Some(uid_of(&object.id));
        object.merge(&json!({"status": {"conditions": [{"type": "Established", "status": "True"}]}}));
        self.objects.insert(object.id.clone(), (object, maker));
    }

    /// As the API server does when a namespace or a CRD goes.
    pub(crate) fn drop_the_homeless(&mut self) {
        let ids = Vec::from_iter(self.objects.keys().cloned());
        let housed = |id: &Id| {
            id.namespace.as_ref().is_none_or(|name| name == "team" || ids.contains(&kinds::NAMESPACE.named(name)))
        };
        let defined = |id: &Id| api::KINDS.iter().all(|kind| *kind != id.kind || ids.contains(&api::crd_id(kind)));
        self.objects.retain(|id, _| housed(id) && defined(id));
    }

    pub(crate) fn all(&self, wanted: impl Fn(&Object) -> bool) -> Vec<Object> {
        self.objects.values().map(|(object, _)| object).filter(|object| wanted(object)).cloned().collect()
    }

    pub(crate) fn installation(&self) -> Installation {
        let ids = [self.manifest.ids(), self.profile.ids()].concat();
        let others = self.all(|it| !ids.contains(&it.id) && is_controller(it, &[]));
        Installation::judge(self.all(|it| ids.contains(&it.id)), others, &self.manifest.ids(), &self.manifest.pins)
    }

    pub(crate) fn up(&self, options: &Options) -> Plan {
        plan_up("world", &self.manifest, &self.profile, options, &self.installation(), &Abilities::default()).unwrap()
    }

    pub(crate) fn inventory(&self) -> Inventory {
        let contents = |of_sandbox: bool, place: &dyn Fn(&Id) -> bool| {
            let objects = self.all(|it| api::KINDS.contains(&it.id.kind) == of_sandbox && place(&it.id));
            let others = vec![NAMESPACED_BUCKET, kinds::POD, kinds::SECRET, Kind::parse("v1", "ConfigMap")];
            let listed = if of_sandbox { api::KINDS.into() } else { others };
            Contents { objects: objects.into_iter().map(ObjectSummary::new).collect(), listed, failures: Vec::new() }
        };
        Inventory {
            beside_profile: contents(true, &|id| id.is_in("agent-sandbox")),
            elsewhere: contents(true, &|id| !id.is_in("agent-sandbox")),
            profile_namespace: contents(false, &|id| id.is_in("agent-sandbox")),
            system_namespace: contents(false, &|id| id.is_in(SYSTEM)),
            undiscovered: Vec::new(),
        }
    }

    pub(crate) fn down(&self) -> Plan {
        self.down_knowing(&self.inventory())
    }

    pub(crate) fn down_knowing(&self, inventory: &Inventory) -> Plan {
        let snapshot =
            Snapshot { live: self.installation(), inventory: inventory.clone(), profile: self.profile.ids() };
        plan_down("world", &self.manifest.ids(), &snapshot, &DownOptions::default())
    }

    pub(crate) fn execute(&mut self, plan: &Plan) {
        for write in plan.writes() {
            match write {
                Write::Create(object) => {
                    assert!(!self.objects.contains_key(&object.id));
                    self.put(object.clone(), MadeBy::Us);
                }
                Write::Update(title, object) => self.put(object.clone(), self.objects[title.id()].1),
                Write::Patch(_, patch) | Write::Label(_, patch) | Write::Widen(_, patch) => {
                    let (object, _) = self.objects.get_mut(write.id()).unwrap();
                    *object = Object::parse(merged(object.to_json(), patch.clone())).unwrap();
                }
                Write::Delete(title) | Write::Collect(title) => drop(self.objects.remove(title.id())),
            }
        }
    }

    /// Without any hold of ours on them, which may go.
    pub(crate) fn foreign_objects(&self) -> Vec<Object> {
        let theirs = self.objects.values().filter(|(_, maker)| ![MadeBy::Us, MadeBy::Garbage].contains(maker));
        let mut objects = Vec::from_iter(theirs.map(|(object, _)| object.clone()));
        for managers in objects.iter_mut().filter_map(|object| object.meta.managed_fields.as_mut()) {
            managers.retain(|entry| entry.manager.as_deref() != Some("k3d-gpu"));
        }
        objects
    }
}
