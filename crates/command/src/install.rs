//! `install` and `uninstall`.

use crate::app::{self, App, Evidence, Kind};
use crate::journal::{Change, InstallFolder, JOURNAL, backup, is_present};
use crate::library::{Library, ReportOptions};
use anyhow::{Context, Result, bail};
use ggml_sycl_diagnosis::Fault;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const INSTALLED_WITHOUT_DEVICE: u8 = 3;

fn which_one(command: &str, apps: &[App]) -> String {
    let line = |app: &App| format!("\n  ggml-sycl {command} {}", app.program.display());
    format!("there are several hosts on PATH; name one:{}", apps.iter().map(line).collect::<String>())
}

pub fn install(library: &Library, path: Option<&Path>, check: bool) -> Result<ExitCode> {
    let apps = app::find(path)?;
    if path.is_none() && apps.len() > 1 {
        bail!(which_one("install", &apps));
    }
    let check_ggml = |app: &App| app.check_ggml(library).with_context(|| format!("{app} is left as it was"));
    let versions = apps.iter().map(check_ggml).collect::<Result<Vec<_>>>()?;

    let mut has_device = true;
    for (app, version) in apps.iter().zip(versions) {
        println!("Found {app}, with ggml {version}.");
        let folder = InstallFolder::open(app.install_folder())?;
        folder.undo()?;
        match install_into(app, &folder, library, check) {
            Ok(listed) => has_device &= listed,
            Err(error) => {
                folder.undo().with_context(|| format!("{error:#}"))?;
                return Err(error.context(format!("{app} is without this library again")));
            }
        }
    }
    if has_device {
        return Ok(ExitCode::SUCCESS);
    }
    let reason =
        library.report(ReportOptions::default())?.no_device.unwrap_or("the host's own libraries hide it".into());
    eprintln!("ggml-sycl: installed, but there is no device: {reason}\n`ggml-sycl doctor` checks each link.");
    Ok(INSTALLED_WITHOUT_DEVICE.into())
}

/// False if the application loads the library, but the library finds no device.
fn install_into(app: &App, folder: &InstallFolder, library: &Library, check: bool) -> Result<bool> {
    let changes = app.changes(library)?;
    if let Some(wheel) = app.wheel() {
        println!("The wheel in {} serves it, and only pip changes that.", wheel.display());
    } else {
        folder.apply(&changes)?;
    }
    let listing = if check { Some(app.listing()?) } else { None };
    if let Some(listing) = listing.as_ref().filter(|listing| listing.sycl0().is_none() && !listing.is_deviceless()) {
        match (listing.evidence, app.kind) {
            (Evidence::NeverScans, _) => bail!("it never looks for plug-ins; {}", app.run_advice()),
            (_, Kind::Programs) => bail!("it does not load {}; {}", app.target().display(), app.run_advice()),
            _ => bail!("it does not load {}", app.target().display()),
        }
    }

    for Change { path, contents } in &changes {
        if is_present(&backup(path)) {
            println!("Kept {} as {}.", path.display(), backup(path).display());
        }
        if contents.is_some() {
            println!("Wrote {}.", path.display());
        }
    }
    if app.kind == Kind::Ollama {
        println!("Restart ollama. Its upgrades delete the library, so install again after each.");
        println!("Set OLLAMA_FLASH_ATTENTION=1 for it, or it turns flash attention off on this backend.");
        if app.install_folder().join("vulkan").is_dir() {
            println!("Set OLLAMA_VULKAN=0 for it, or it will count this GPU twice.");
        }
    }
    let Some(listing) = listing else { return Ok(true) };
    let Some(device) = listing.sycl0() else { return Ok(false) };
    match listing.evidence {
        Evidence::Listed => println!("The host lists SYCL0: {device}"),
        Evidence::Loaded => println!("The host loads the library, which gives it SYCL0: {device}"),
        Evidence::Missing | Evidence::NeverScans => println!("With the library, its ggml has SYCL0: {device}"),
    }
    if let Some(Fault { cause, cure, .. }) = app.why_sycl0_is_skipped(&listing) {
        println!("One step is left. The host {cause}: {cure}.");
    }
    Ok(true)
}

pub fn uninstall(path: Option<&Path>) -> Result<ExitCode> {
    // If the application's programs are gone, it is enough to name the folder that holds the journal.
    let named = path.and_then(|path| path.canonicalize().ok()).filter(|folder| InstallFolder::exists(folder));
    let mut apps = match app::find(path) {
        Ok(apps) => apps,
        Err(_) if named.is_some() => Vec::new(),
        Err(error) => bail!("{error:#}\nIf the host is gone, name the folder that holds {JOURNAL}."),
    };
    apps.retain(|app| app.journal_folders().into_iter().any(InstallFolder::exists));
    if path.is_none() && apps.len() > 1 {
        bail!(which_one("uninstall", &apps));
    }

    let folders: Vec<PathBuf> = apps.iter().flat_map(App::journal_folders).map(Path::to_owned).chain(named).collect();
    if folders.is_empty() {
        println!("`ggml-sycl install` has left nothing there.");
    }
    for folder in folders.iter().filter(|folder| InstallFolder::exists(folder)) {
        InstallFolder::open(folder)?.undo()?;
        println!("Restored {}.", folder.display());
    }
    Ok(ExitCode::SUCCESS)
}
