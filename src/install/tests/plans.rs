//! Properties of plans, over generated clusters.

use proptest::{prelude::*, test_runner::RngSeed};

use super::world::*;
use crate::{
    api,
    apply::Step,
    install::up::options::{Controller, Options},
};

/// Mostly one maker throughout, since a cluster where all differ would nearly always be refused at once.
fn makers() -> impl Strategy<Value = Vec<MadeBy>> {
    use MadeBy::*;
    let any =
        || prop::sample::select(&[Nobody, Us, Us, Us, Us, Kubectl, Helm, ArgoOverUs, TerraformOverUs, Lender][..]);
    any().prop_flat_map(move |usual| prop::collection::vec(prop_oneof![9 => Just(usual), 1 => any()], 16))
}

fn dependents() -> impl Strategy<Value = Vec<Vec<Parent>>> {
    use Parent::*;
    let any = prop::sample::select(&[OurTemplate, DeletedConfigMap, Namesake("Bucket"), Namesake("Sandbox")][..]);
    prop::collection::vec(prop::collection::vec(any, 1..3), 0..3)
}

fn volumes() -> impl Strategy<Value = Option<Volume>> {
    use Volume::*;
    prop::option::of(prop::sample::select(&[Nowhere, Claim, Template, Sandbox, Pod, Adopted][..]))
}

#[test]
fn only_a_first_builtin_controller_gets_its_pools_before_it_is_ready() {
    let builtin = format!("{}:1", crate::image::builtin::CONTROLLER);
    for (maker, image, are_pools_first) in [
        (MadeBy::Nobody, builtin.as_str(), true),
        (MadeBy::Nobody, THEIR_IMAGE, false),
        (MadeBy::Us, builtin.as_str(), false),
    ] {
        let mut world = World::new(&[maker; 16], &[]);
        world.objects.retain(|id, _| id.kind != api::POOL);
        let plan =
            world.up(&Options { controller: Some(Controller::Image(image.into())), wait: true, ..Options::default() });
        let pools = plan.steps.iter().position(|step| match step {
            Step::Write(writes) => writes.iter().any(|write| write.id().kind == api::POOL),
            _ => false,
        });
        let rollout = plan.steps.iter().position(|step| format!("{step:?}") == "Wait(waiting for the controller)");
        assert_eq!(pools.unwrap() < rollout.unwrap(), are_pools_first, "{maker:?} {image}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_plan_harms_anothers_object_and_a_second_plan_is_empty(
        makers in makers(),
        extras in prop::collection::vec(prop::bool::weighted(0.2), 7),
        dependents in dependents(),
        volume in volumes(),
        commands in prop::collection::vec(0..5_u8, 1..4),
    ) {
        let mut world = World::new(&makers, &extras);
        for (index, parents) in dependents.iter().enumerate() {
            world.add_dependent(index, parents);
        }
        volume.into_iter().for_each(|volume| world.add_claim(volume));
        world.drop_the_homeless();
        let others = world.foreign_objects();
        for command in commands {
            // `up` would put the template back as it is in the profile.
            let command = if volume == Some(Volume::Template) { 4 } else { command };
            let options = Options { adopt: command == 1, reclaim: command == 2, ..Options::default() };
            let plan = |world: &World| if command < 3 { world.up(&options) } else { world.down() };
            let first = plan(&world);
            prop_assert!(first.problems.is_empty() || first.steps.is_empty());
            world.execute(&first);
            world.drop_the_homeless();
            world.drop_orphans();
            prop_assert_eq!(&world.foreign_objects(), &others);
            if first.problems.is_empty() && !options.adopt {
                prop_assert_eq!(world.all(is_held_by_us), []);
            }
            prop_assert_eq!(Vec::from_iter(plan(&world).writes().map(|write| write.id().to_string())), [""; 0]);
        }
    }
}
