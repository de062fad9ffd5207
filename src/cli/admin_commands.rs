//! `linkwire backup` and `linkwire reset-password`, which work on a data folder from outside its server.

use std::fs;
use std::path::Path;

use super::serve::{given_password, random_password, show_password};
use crate::catalog::Catalog;
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::protocol::postgres::SELF_SIGNED;
use crate::session::Verifier;
use crate::storage::{self, files};

/// The destination appears only once it is whole.
pub fn back_up(data_folder: &Path, destination: &Path) -> Result<()> {
    let destination = std::path::absolute(destination)?;
    let is_free = !destination.exists() || destination.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    let Some(parent) = destination.parent().filter(|_| is_free) else {
        return Err(error!(DUPLICATE_FILE, "\"{}\" already exists", destination.display())
            .hint("A backup replaces nothing. Name a new or empty folder."));
    };
    let about = |why| Error::from(why).about(format_args!("cannot write \"{}\"", destination.display()));
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let partial = builder.prefix(".linkwire-backup-").tempdir_in(parent).map_err(about)?;
    let segments = storage::back_up(data_folder, partial.path())?;
    for name in SELF_SIGNED.into_iter().filter(|name| data_folder.join(name).exists()) {
        fs::copy(data_folder.join(name), partial.path().join(name))?;
        fs::File::options().write(true).open(partial.path().join(name))?.sync_all()?;
    }
    files::flush_folder(partial.path())?;
    fs::rename(partial.path(), &destination).map_err(about)?;
    files::flush_folder(parent)?;
    println!("Backed up the catalog and {segments} segment files to {}", destination.display());
    Ok(())
}

/// Whoever can write the data folder could do this by hand, so it asks for no other proof.
pub fn reset_password(data_folder: &Path, user: &str) -> Result<()> {
    let catalog = Catalog::open_existing(data_folder).map_err(|error| match *error.state() {
        SqlState::OBJECT_IN_USE => {
            error.hint("Stop the server first. While it runs, another admin can use ALTER USER.")
        }
        _ => error,
    })?;
    let given = given_password();
    let password = given.clone().unwrap_or_else(random_password);
    catalog.change(|definitions| {
        let admins: Vec<_> =
            definitions.users.values().filter(|user| user.admin).map(|user| user.name.clone()).collect();
        let admin = definitions.users.get_mut(user).filter(|user| user.admin).ok_or_else(|| {
            error!(UNDEFINED_OBJECT, "there is no admin \"{user}\"")
                .hint(format!("Give --user one of: {}.", admins.join(", ")))
        })?;
        (admin.verifier, admin.login) = (Some(Verifier::store(&password)?), true);
        Ok(())
    })?;
    match given {
        Some(_) => println!("User \"{user}\" has the new password."),
        None => show_password(user, &password),
    }
    Ok(())
}
