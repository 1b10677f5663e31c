//! The `image` commands.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Subcommand, ValueEnum};

use super::{
    invocation::{Invocation, Output, OutputFlag, interruptible},
    report::Format,
    values,
};
use crate::{
    apply::Report,
    cluster::{existing, images, images::ListedImage},
    finding::{Finding, Reason},
    image::{archive, builtin::Builtin},
    install::{manifest::Manifest, observe::Install, up},
    pool::{file, file::PoolFile, profile::Profile, wanted::WantedPool},
    sys::signal::Stop,
};

#[derive(Subcommand)]
pub(crate) enum ImageCommand {
    /// Load the images in a tar file, as `docker save` writes it
    #[command(after_help = "Example:\n  k3d-gpu image import python.tar")]
    Import {
        #[arg(required_unless_present = "builtin")]
        file: Option<PathBuf>,
        /// Load the built-in controller and runtime into a k3d cluster
        #[arg(long, conflicts_with = "file")]
        builtin: bool,
    },
    /// List the cluster's images, and what uses each
    #[command(after_help = "Example:\n  k3d-gpu image ls")]
    Ls,
    /// Remove images from the cluster; refuses one that is in use
    #[command(after_help = "Example:\n  k3d-gpu image rm example.com/team/python:3.13")]
    Rm {
        #[arg(required = true, value_name = "REF", value_parser = values::image)]
        names: Vec<String>,
    },
    /// Write a pool's image, with its packages and its setup, to a tar file for a registry of your own
    #[command(after_help = "Example:\n  k3d-gpu image build -f sandboxes.yaml data -o data.tar")]
    Build {
        /// The pool file; without one, it is the built-in image
        #[arg(short, long, value_name = "FILE", requires = "pool")]
        file: Option<PathBuf>,
        /// A pool of that file
        #[arg(requires = "file")]
        pool: Option<String>,
        /// The file to write. Given again as text or json, how to print the result
        #[arg(short, long, required = true, value_name = "FILE.tar", value_parser = file_or_format)]
        output: Vec<OutputFlag>,
    },
}

fn file_or_format(text: &str) -> Result<OutputFlag, String> {
    Ok(Format::from_str(text, false).map_or_else(|_| OutputFlag::File(text.into()), OutputFlag::Format))
}

impl ImageCommand {
    pub(super) async fn run(self, invocation: &Invocation) -> Result<Output> {
        let target = &invocation.target;
        match self {
            Self::Import { file, .. } => {
                interruptible(existing::import(target, file.as_deref()), "run the import again").await
            }
            Self::Ls => Ok(listing(&images::list(target).await?)),
            Self::Rm { names } => {
                interruptible(images::remove(target, &names), "`k3d-gpu image ls` shows what is left").await
            }
            Self::Build { file, pool, output } => {
                let files = output.iter().filter_map(|flag| match flag {
                    OutputFlag::File(file) => Some(file),
                    OutputFlag::Format(_) => None,
                });
                let [to] = Vec::from_iter(files)[..] else {
                    bail!(Finding::new(Reason::Usage, "name one file to write, such as -o data.tar"));
                };
                build(file.zip(pool), to, invocation).await.map(Output::Report)
            }
        }
    }
}

fn listing(images: &[ListedImage]) -> Output {
    let row = |image: &ListedImage| {
        let users = match image.used_by.as_slice() {
            [] if image.built_in => "the cluster".into(),
            [] => String::new(),
            [only] => only.to_string(),
            [first, others @ ..] => format!("{first} and {} more", others.len()),
        };
        [image.name.clone(), image.size.clone(), users]
    };
    Output::table(Report::default().with("images", images), ["NAME", "SIZE", "USED BY"], images.iter().map(row))
}

fn pool_in<'a>(file: &'a PoolFile, name: &str) -> Result<&'a WantedPool> {
    let names = Vec::from_iter(file.pools.iter().map(|pool| pool.name.as_str())).join(", ");
    let pool = file.pools.iter().find(|pool| pool.name == name);
    let pool =
        pool.with_context(|| format!("{} has no pool {name}; name one of these: {names}", file.path.display()))?;
    ensure!(
        pool.image.is_none() || pool.needs_image_built(),
        "pool {name} names an image of its own, so there is nothing to build"
    );
    Ok(pool)
}

/// Replaces the file whole or not at all. `pool` is a pool file and a name in it.
async fn build(pool: Option<(PathBuf, String)>, to: &Path, invocation: &Invocation) -> Result<Report> {
    let file = pool.as_ref().map(|(path, _)| file::read(path)).transpose()?;
    let pool = file.as_ref().zip(pool).map(|(file, (_, name))| pool_in(file, &name)).transpose()?;
    let cannot_write = || format!("cannot write {}", to.display());
    let mut builder = tempfile::Builder::new();
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let stop = &mut Stop::catch()?;
    let mut aside = builder.tempfile_in(to.with_file_name(".")).with_context(cannot_write)?;
    let image = match file.as_ref().zip(pool.filter(|pool| pool.needs_image_built())) {
        Some((file, pool)) => {
            let connect = || {
                let (manifest, profile) = (Manifest::load(None)?, Profile::of_pools(file.clone())?);
                Ok(Install { manifest, profile, cluster: invocation.connect_and_say()? })
            };
            match up::images::build(pool, connect, stop).await? {
                Ok(image) => image,
                Err(refusal) => return Ok(refusal),
            }
        }
        None => {
            let [_, _, runtime] = Builtin::of_this_binary()?.images()?;
            runtime
        }
    };
    archive::write(std::slice::from_ref(&image), &mut aside).with_context(cannot_write)?;
    aside.persist(to).with_context(cannot_write)?;
    Ok(Report::saying(format!("wrote {} to {}", image.name, to.display())).with("image", &image.name))
}
