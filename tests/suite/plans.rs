//! Properties of plans, over generated clusters. Each object is made knowing whose it is; the rules must find that out.

use std::collections::BTreeMap;

use k3d_gpu::{
    api,
    apply::{Plan, Write},
    cluster::Abilities,
    install::{Contents, Inventory, Manifest, Options, plan_down, plan_up},
    object::{Id, Meta, Object, kinds},
    ownership::{Installation, Resident, is_controller},
    profile::Profile,
};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::support::{fixtures::*, *};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Maker {
    Nobody,
    Us,
    Kubectl,
    Helm,
    /// Over our label, which stays.
    ArgoOverUs,
}

struct World {
    objects: BTreeMap<Id, (Object, Maker)>,
    manifest: Manifest,
    profile: Profile,
}

fn small_manifest() -> Manifest {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, schemaless_manifest()).unwrap();
    Manifest::load(Some(file.path())).unwrap()
}

impl World {
    fn new(makers: &[Maker], extras: &[bool]) -> Self {
        let mut world =
            Self { objects: BTreeMap::new(), manifest: small_manifest(), profile: Profile::load().unwrap() };
        world.execute(&world.up(&Options::default()));
        for ((id, (mut object, _)), maker) in std::mem::take(&mut world.objects).into_iter().zip(makers) {
            if [Maker::Kubectl, Maker::Helm].contains(maker) {
                (object.meta.labels, object.meta.annotations) = (None, None);
                // Neither our pinned image nor the shell tool's pod label, which would make it ours.
                let body =
                    object.body.to_string().replace(&pinned_image(), EAT_IMAGE).replace("k3d-gpu.io/cores", "cores");
                object.body = serde_json::from_str(&body).unwrap();
            }
            match maker {
                Maker::Nobody => continue,
                Maker::Helm => object.meta.set_annotation("meta.helm.sh/release-name", "theirs"),
                Maker::ArgoOverUs => object.meta.set_annotation("argocd.argoproj.io/tracking-id", "theirs"),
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
            controller_in("team", EAT_IMAGE).pop().unwrap(),
        ];
        for (other, _) in others.into_iter().zip(extras).filter(|(_, present)| **present) {
            world.put(Object::parse(other).unwrap(), Maker::Kubectl);
        }
        world.drop_the_homeless();
        world
    }

    fn put(&mut self, mut object: Object, maker: Maker) {
        object.meta.uid = Some(object.id.to_string());
        object.merge(&json!({"status": {"conditions": [{"type": "Established", "status": "True"}]}}));
        self.objects.insert(object.id.clone(), (object, maker));
    }

    /// As the API server does when a namespace or a CRD goes.
    fn drop_the_homeless(&mut self) {
        let ids = Vec::from_iter(self.objects.keys().cloned());
        let housed = |id: &Id| {
            id.namespace.as_ref().is_none_or(|name| name == "team" || ids.contains(&kinds::NAMESPACE.named(name)))
        };
        let defined = |id: &Id| api::KINDS.iter().all(|kind| *kind != id.kind || ids.contains(&api::crd_id(kind)));
        self.objects.retain(|id, _| housed(id) && defined(id));
    }

    fn all(&self, wanted: impl Fn(&Object) -> bool) -> Vec<Object> {
        self.objects.values().map(|(object, _)| object).filter(|object| wanted(object)).cloned().collect()
    }

    fn installation(&self) -> Installation {
        let ids = [self.manifest.ids(), self.profile.ids()].concat();
        let rivals = self.all(|it| !ids.contains(&it.id) && is_controller(it, &[]));
        Installation::judge(self.all(|it| ids.contains(&it.id)), rivals, &self.manifest.ids(), &self.manifest.pins)
    }

    fn up(&self, options: &Options) -> Plan {
        plan_up("world", &self.manifest, &self.profile, options, &self.installation(), &Abilities::default()).unwrap()
    }

    fn down(&self) -> Plan {
        let contents = |of_sandbox: bool, place: &dyn Fn(&Id) -> bool| {
            let objects = self.all(|it| api::KINDS.contains(&it.id.kind) == of_sandbox && place(&it.id));
            Contents { residents: objects.into_iter().map(Resident::new).collect(), ..Contents::default() }
        };
        let inventory = Inventory {
            beside_profile: contents(true, &|id| id.is_in("agent-sandbox")),
            elsewhere: contents(true, &|id| !id.is_in("agent-sandbox")),
            profile_namespace: contents(false, &|id| id.is_in("agent-sandbox")),
            system_namespace: contents(false, &|id| id.is_in(SYSTEM)),
            undiscovered: Vec::new(),
        };
        plan_down("world", &self.manifest.ids(), &self.profile.ids(), &self.installation(), &inventory)
    }

    fn execute(&mut self, plan: &Plan) {
        for write in plan.writes() {
            match write {
                Write::Create(object) => {
                    assert!(!self.objects.contains_key(&object.id));
                    self.put(object.clone(), Maker::Us);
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

    fn of_others(&self) -> Vec<Object> {
        self.objects.values().filter(|(_, maker)| *maker != Maker::Us).map(|(object, _)| object.clone()).collect()
    }
}

/// Mostly one maker throughout, since a cluster where all differ would nearly always be refused at once.
fn makers() -> impl Strategy<Value = Vec<Maker>> {
    let any = || {
        prop::sample::select(&[Maker::Nobody, Maker::Us, Maker::Us, Maker::Kubectl, Maker::Helm, Maker::ArgoOverUs][..])
    };
    any().prop_flat_map(move |usual| prop::collection::vec(prop_oneof![9 => Just(usual), 1 => any()], 16))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_plan_harms_anothers_object_and_a_second_plan_is_empty(
        makers in makers(),
        extras in prop::collection::vec(prop::bool::weighted(0.2), 7),
        commands in prop::collection::vec(0..5_u8, 1..4),
    ) {
        let mut world = World::new(&makers, &extras);
        let others = world.of_others();
        for command in commands {
            let options = Options { adopt: command == 1, reclaim: command == 2, ..Options::default() };
            let plan = |world: &World| if command < 3 { world.up(&options) } else { world.down() };
            let first = plan(&world);
            prop_assert!(first.problems.is_empty() || first.steps.is_empty());
            world.execute(&first);
            world.drop_the_homeless();
            prop_assert_eq!(&world.of_others(), &others);
            prop_assert_eq!(Vec::from_iter(plan(&world).writes().map(|write| write.id().to_string())), [""; 0]);
        }
    }
}
