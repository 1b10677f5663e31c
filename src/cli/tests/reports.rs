//! The report of each kind of plan, as a dry run gives it.

use serde_json::json;

use crate::{
    api,
    apply::{Outcome, Plan, Report},
    cli::{
        page::Page,
        report::{Length, errors, result},
    },
    finding::{Check, Finding, Reason, State},
    fixtures::*,
    id::Id,
    install::{tests::world::*, up::options::Options},
    k8s::{Meta, Object, kinds},
};

const FOR_A_PIPE: Page = Page { width: None };
const TERMINAL: Page = Page { width: Some(100) };

fn made_by(maker: MadeBy) -> World {
    World::new(&[maker; 16], &[])
}

fn shown(name: &str, plan: Plan) -> String {
    let report = Report::of_dry_run(plan);
    let codes = |findings: &[Finding]| json!(Vec::from_iter(findings.iter().map(|finding| finding.reason)));
    plain(&format!(
        "=== {name}\noutcome {}, kept {}, problems {}\n--- stdout\n{}--- stderr\n{}",
        json!(report.outcome),
        codes(&report.kept),
        codes(&report.problems),
        result(&report, Length::Usual, FOR_A_PIPE),
        errors(&report, Length::Usual, FOR_A_PIPE)
    ))
}

fn plain(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string().replace(k3d_gpu::VERSION, "[version]")
}

fn change(world: &mut World, id: &Id, change: impl Fn(&mut Object)) {
    change(&mut world.objects.get_mut(id).unwrap().0);
}

fn adopting() -> Options {
    Options { adopt: true, ..Options::default() }
}

#[test]
fn up() {
    let plain = Options::default();
    let mut all = shown("up_from_nothing", made_by(MadeBy::Nobody).up(&plain));
    all += &shown("up_again", made_by(MadeBy::Us).up(&plain));

    let mut theirs = made_by(MadeBy::Helm);
    theirs.objects.retain(|id, _| !id.is_in(PROFILE) && id.name != PROFILE);
    all += &shown("up_adopting", theirs.up(&adopting()));
    insta::assert_snapshot!(all);
}

#[test]
fn refusals_for_anothers_install() {
    let plain = Options::default();
    let mut all = shown("refusal_helm", made_by(MadeBy::Helm).up(&plain));
    all += &shown("refusal_kubectl", made_by(MadeBy::Kubectl).up(&plain));
    all += &shown("refusal_argo", made_by(MadeBy::ArgoOverUs).up(&plain));

    let mut leftovers = made_by(MadeBy::TerraformOverUs);
    leftovers.objects.retain(|id, _| id.kind == kinds::CRD);
    all += &shown("refusal_leftover_crds", leftovers.up(&plain));
    all += &shown("refusal_adopting_leftover_crds", leftovers.up(&adopting()));

    let mut with_their_template = made_by(MadeBy::Nobody);
    with_their_template.put(Object::parse(template(PROFILE, api::CPU_POOL)).unwrap(), MadeBy::Kubectl);
    all += &shown("refusal_foreign_object", with_their_template.up(&plain));
    insta::assert_snapshot!(all);
}

#[test]
fn refusals_for_the_state_of_our_own() {
    let plain = Options::default();
    let with = |id: &Id, edit: &dyn Fn(&mut Object)| {
        let mut world = made_by(MadeBy::Us);
        change(&mut world, id, edit);
        world
    };
    let controller = api::controller_id();
    let container = |fields| json!({"spec": {"template": {"spec": {"containers": [fields]}}}});

    let newer = with(&controller, &|it| it.meta.set_annotation("k3d-gpu.io/version", "99.0.0"));
    let mut all = shown("refusal_downgrade", newer.up(&plain));

    let edited = with(&controller, &|it| {
        it.merge(&container(json!({"name": api::CONTROLLER, "image": THEIR_IMAGE, "args": ["--extensions"]})));
        let key = format!("k:{}", json!({"name": api::CONTROLLER}));
        let image = json!({"f:spec": {"f:template": {"f:spec": {"f:containers": {key: {"f:image": {}}}}}}});
        it.meta.managed_fields = serde_json::from_value(json!([{"manager": "kubectl-set", "fieldsV1": image}])).ok();
    });
    all += &shown("refusal_edited_image", edited.up(&plain));
    all += &shown("up_reclaiming", edited.up(&Options { reclaim: true, ..Options::default() }));

    let bare = with(&controller, &|it| it.merge(&container(json!({"name": api::CONTROLLER, "image": THEIR_IMAGE}))));
    all += &shown("refusal_no_extensions", bare.up(&adopting()));
    all += &shown("refusal_nothing_to_adopt", made_by(MadeBy::Nobody).up(&adopting()));

    let crd = api::crd_id(&api::POOL);
    let stored = with(&crd, &|it| it.merge(&json!({"status": {"storedVersions": ["v1alpha1"]}})));
    all += &shown("refusal_stored_version", stored.up(&plain));
    let unserved = with(&crd, &|it| it.body["spec"]["versions"][0]["served"] = false.into());
    all += &shown("refusal_version_not_served", unserved.up(&adopting()));
    let going = with(&crd, &|it| it.meta.deletion_timestamp = Some(jiff::Timestamp::UNIX_EPOCH.into()));
    all += &shown("refusal_terminating", going.up(&plain));

    let mut for_gpu = Options::default();
    for_gpu.pool.gpu = true;
    all += &shown("refusal_no_gpu", made_by(MadeBy::Us).up(&for_gpu));
    insta::assert_snapshot!(all);
}

#[test]
fn a_finished_up_is_brief_unless_asked_and_fits_a_terminal() {
    let mut report = Report::of_dry_run(made_by(MadeBy::Nobody).up(&Options::default()));
    report.outcome = Outcome::Done;
    let long =
        "a detail that is far too long for one row of a terminal, however narrow the other columns are, and so breaks";
    report.checks = vec![Check::ok("isolation", "enforced"), Check::new(State::Warn, "cores", long)];
    let brief = Length::Brief { next: Some("k3d-gpu sandbox run -- true") };
    insta::assert_snapshot!("up_brief", plain(&result(&report, brief, TERMINAL)));
    insta::assert_snapshot!("up_verbose", plain(&result(&report, Length::Whole, TERMINAL)));
}

#[test]
fn no_row_is_wider_than_a_terminal_or_loses_a_word() {
    for maker in
        [MadeBy::Nobody, MadeBy::Us, MadeBy::Helm, MadeBy::Kubectl, MadeBy::ArgoOverUs, MadeBy::TerraformOverUs]
    {
        let world = World::new(&[maker; 16], &[true; 6]);
        for report in [world.up(&Options::default()), world.up(&adopting()), world.down()].map(Report::of_dry_run) {
            let [wrapped, whole] = [TERMINAL, FOR_A_PIPE]
                .map(|page| plain(&(result(&report, Length::Usual, page) + &errors(&report, Length::Usual, page))));
            let is_one_word = |line: &str| line.split_whitespace().count() == 1;
            assert!(wrapped.lines().all(|line| line.chars().count() <= 100 || is_one_word(line)), "{wrapped}");
            assert!(wrapped.split_whitespace().eq(whole.split_whitespace()), "{wrapped}");
        }
    }
}

#[test]
fn down() {
    let mut all = shown("down_of_nothing", made_by(MadeBy::Nobody).down());
    all += &shown("down_of_all", made_by(MadeBy::Us).down());
    all += &shown("down_beside_helm", made_by(MadeBy::Helm).down());
    all += &shown("down_among_others", World::new(&[MadeBy::Us; 16], &[true; 6]).down());
    all += &shown("down_with_notes", World::new(&[MadeBy::Us; 16], &[false, false, false, false, true, true]).down());

    let mut with_volume = made_by(MadeBy::Us);
    with_volume.add_claim(Volume::Sandbox);
    all += &shown("down_with_volume", with_volume.down());

    let mut crowded = made_by(MadeBy::Us);
    for index in 0..12 {
        crowded.put(Object::parse(sandbox("team", &format!("s-{index:02}"))).unwrap(), MadeBy::Kubectl);
    }
    all += &shown("down_among_many", crowded.down());
    insta::assert_snapshot!(all);
}

#[test]
fn down_with_a_failed_read() {
    let world = made_by(MadeBy::Us);
    let failure = || Finding::new(Reason::Forbidden, "cannot list them: not allowed");

    let mut inventory = world.inventory();
    inventory.undiscovered.push("API example.com/v1 does not answer".into());
    let mut all = shown("down_undiscovered", world.down_knowing(&inventory));

    let mut inventory = world.inventory();
    inventory.elsewhere.failures.push(failure());
    all += &shown("down_unread_elsewhere", world.down_knowing(&inventory));
    inventory.beside_profile.failures.push(failure());
    all += &shown("refusal_unread_profile", world.down_knowing(&inventory));
    insta::assert_snapshot!(all);
}
