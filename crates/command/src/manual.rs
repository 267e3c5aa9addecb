//! Writes the manual pages and the shells' completions, for `scripts/package`.

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

const NAME: &str = "ggml-sycl";
/// Where Debian's shells look, below `/usr/share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/ggml-sycl"),
    (Shell::Zsh, "zsh/vendor-completions/_ggml-sycl"),
    (Shell::Fish, "fish/vendor_completions.d/ggml-sycl.fish"),
];

pub fn write(command: &Command, share: &Path) -> Result<ExitCode> {
    // Completions would offer the hidden subcommands too.
    let public = Command::new(NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .args(command.get_arguments())
        .subcommands(command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()));
    let write = || -> Result<()> {
        let pages = share.join("man/man1");
        fs::create_dir_all(&pages)?;
        clap_mangen::generate_to(public.clone().disable_help_subcommand(true), pages)?;
        for (shell, relative) in COMPLETIONS {
            let file = share.join(relative);
            fs::create_dir_all(file.with_file_name(""))?;
            fs::write(file, completions(shell, public.clone())?)?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write to {}", share.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn completions(shell: Shell, mut command: Command) -> Result<String> {
    // For bash, clap_complete 4.6 escapes a hyphen in the name in two ways, and then no subcommand completes.
    let name = if shell == Shell::Bash { "ggml_sycl" } else { NAME };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    Ok(String::from_utf8(script)?.replace(&format!(" {name}\n"), &format!(" {NAME}\n")))
}
