//! `token create`, `token list` and `token revoke`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};

use super::{ConfigFile, print, print_table};
use crate::config::Tenant;
use crate::tokens::{Scope, Token, Tokens};

#[derive(Args)]
pub struct TokenArgs {
    #[command(subcommand)]
    action: Action,
    /// The file of token hashes, unless the config names it
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    file: ConfigFile,
}

#[derive(Subcommand)]
enum Action {
    /// Make a token and print it, once. A tenant may have several
    Create {
        /// Who it is for
        tenant: Tenant,
        /// Make a token that reads every tenant's metrics and opens no session
        #[arg(long)]
        metrics: bool,
    },
    /// List the tokens, without their secrets
    List,
    /// Revoke all of a tenant's tokens, or one token. A reload then ends their sessions
    Revoke {
        /// Whose tokens to revoke
        #[arg(required_unless_present = "id")]
        tenant: Option<String>,
        /// Only the token that `token list` shows with this id
        #[arg(long)]
        id: Option<String>,
    },
}

pub fn run(args: &TokenArgs) -> Result<()> {
    const RELOAD: &str = "run `farwarp-gateway reload` to apply this to a running gateway";
    let path = match &args.token_file {
        Some(path) => Some(path.clone()),
        None => args.file.load()?.token_file,
    };
    let path = path.context("pass --token-file, or --config with a file that sets `token_file`")?;
    match &args.action {
        Action::Create { tenant, metrics } => {
            let scope = if *metrics {
                Scope::Metrics
            } else {
                Scope::Sessions
            };
            print(&Tokens::edit(&path, |file| {
                file.create(tenant.clone(), scope)
            })?)?;
            eprintln!("made a token for {tenant}, which cannot be shown again; {RELOAD}");
            Ok(())
        }
        Action::List => {
            let rows = Tokens::load(&path)?.all.into_iter().map(|token| {
                let scope = format!("{:?}", token.scope).to_lowercase();
                let created = crate::text::plain(&token.created, 40);
                [
                    token.sha256.id().into(),
                    token.tenant.to_string(),
                    scope,
                    created,
                ]
            });
            print_table(["ID", "TENANT", "SCOPE", "CREATED"], rows.collect())
        }
        Action::Revoke { tenant, id } => {
            let is_meant = |token: &mut Token| {
                tenant
                    .as_ref()
                    .is_none_or(|name| name == token.tenant.as_str())
                    && id.as_ref().is_none_or(|id| id == token.sha256.id())
            };
            let count = Tokens::edit(&path, |file| {
                let count = file.all.extract_if(.., is_meant).count();
                let named = [tenant.as_deref(), id.as_deref()].into_iter().flatten();
                let named = named.collect::<Vec<_>>().join(" ");
                ensure!(
                    count > 0,
                    "no token in {} matches `{named}`",
                    path.display()
                );
                Ok(count)
            })?;
            let noun = if count == 1 { "token" } else { "tokens" };
            eprintln!("revoked {count} {noun}; {RELOAD}");
            Ok(())
        }
    }
}
