//! `linkwire backup` and `linkwire reset-password`, which work on a data folder from outside its server.

use std::fs;
use std::path::Path;

use super::serve::{given_password, random_password, show_password};
use crate::catalog::{self, Change, User, in_folder};
use crate::error;
use crate::error::{Error, Result, SqlState};
use crate::protocol::postgres::SELF_SIGNED;
use crate::server::Verifier;
use crate::storage::{self, Disk, files};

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
    catalog::require(data_folder).map_err(in_folder(data_folder))?;
    let disk = Disk::open(data_folder).map_err(|error| match *error.state() {
        SqlState::OBJECT_IN_USE => {
            error.hint("Stop the server first. While it runs, another admin can use ALTER USER.")
        }
        _ => error,
    })?;
    let given = given_password();
    let password = given.clone().unwrap_or_else(random_password);
    let definitions = disk.catalog.reader().definitions()?;
    let Some(admin) = definitions.users.get(user).filter(|user| user.admin) else {
        let admins: Vec<_> =
            definitions.users.values().filter(|user| user.admin).map(|user| user.name.as_str()).collect();
        return Err(error!(UNDEFINED_OBJECT, "there is no admin \"{user}\"")
            .hint(format!("Give --user one of: {}.", admins.join(", "))));
    };
    let admin = User { verifier: Some(Verifier::store(&password)?), login: true, ..admin.clone() };
    let mut staging = disk.stage();
    staging.definitions(vec![Change::User(user.into(), Some(admin))]);
    disk.commit(&mut [(disk.position()?.commit + 1, &mut staging.finish()?)], &definitions)?;
    disk.catalog.close()?;
    match given {
        Some(_) => println!("User \"{user}\" has the new password."),
        None => show_password(user, &password),
    }
    Ok(())
}
