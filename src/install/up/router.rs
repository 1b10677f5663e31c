//! Whether `sandbox up` installs the router, and with which image. Pure.

use super::options::Options;
use crate::{
    api,
    cluster::abilities::Abilities,
    finding::{Finding, Reason},
    image::builtin,
    install::manifest::Manifest,
    k8s::kinds,
    ownership::Installation,
};

pub(super) enum Router {
    Runs {
        image: String,
    },
    /// Another's Service has its name, and the finding says whose.
    GivesWay(Finding),
    LeftOut,
}

impl Router {
    pub(super) fn of(manifest: &Manifest, options: &Options, live: &Installation, abilities: &Abilities) -> Self {
        let service = api::router_service();
        let namespace = live.get(&kinds::NAMESPACE.named(api::SYSTEM_NAMESPACE));
        let is_anothers_namespace = namespace.is_some_and(|(_, verdict)| verdict.owner().is_some());
        if options.adopt || is_anothers_namespace || manifest.ids().contains(&service) {
            return Self::LeftOut;
        }
        if let Some(finding) = live.get(&service).and_then(|(_, it)| it.finding(&service, Reason::ForeignObject)) {
            return Self::GivesWay(finding);
        }
        // That of an earlier release may have no router.
        let on_nodes = abilities.builtin().map(|it| it.runtime).filter(|image| builtin::is_of_this_release(image));
        let image = options.builtin_image(on_nodes, live.ours(&api::router_deployment()));
        image.map_or(Self::LeftOut, |image| Self::Runs { image })
    }
}

/// For another's Service that was merged into ours, and has no `app` of its own in its selector.
pub(super) fn warning_of_leftover(live: &Installation) -> Option<String> {
    let service = live.object(&api::router_service()).filter(|it| it.at("/spec/selector/app") == api::ROUTER)?;
    Some(format!(
        r#"{} selects no pod, as it was merged with k3d-gpu's; `kubectl patch {} -p '{{"spec":{{"selector":{{"app":null}}}}}}'` repairs it"#,
        service.id,
        service.id.kubectl()
    ))
}
