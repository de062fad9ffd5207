//! A start on a catalog that does not match the folder is refused, and `linkwire salvage` saves the rows.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use super::{SERVE, paths_under, salvage_and_start, salvaged_name};
use crate::rig::{Linkwire, Sql, linkwire_command, retry};

/// Enough rows to go straight to segment files, and their count and sum.
const MANY_ROWS: &str = "SELECT generate_series(1, 200000)::bigint AS n";
const MANY_TOTALS: &str = "200000|20000100000";

/// The first commit after a start goes to SQLite, and the others to the journal.
const THREE_COMMITS: &str =
    "INSERT INTO early VALUES (10); COMMIT; INSERT INTO early VALUES (20); COMMIT; INSERT INTO early VALUES (30)";

/// The files of the catalog, each with its contents.
type CatalogFiles = Vec<(PathBuf, Vec<u8>)>;

/// A data folder whose server was stopped cleanly with a table `early`, and killed after more work.
struct Folder {
    linkwire: Linkwire,
    early_catalog: CatalogFiles,
    /// What `early` is called if it is salvaged.
    early_salvaged: String,
}

impl Folder {
    fn killed_after(work: &str) -> Self {
        let mut linkwire = Linkwire::start();
        linkwire.connect().run("CREATE TABLE early (n bigint); INSERT INTO early VALUES (-1), (-2)");
        assert!(linkwire.terminate().success());
        let early_catalog = catalog_files(&linkwire);
        let early_salvaged = salvaged_name(linkwire.table_files().first().expect("a clean stop writes segments"));
        linkwire.restart();
        linkwire.connect().run(work);
        linkwire.kill();
        Self { linkwire, early_catalog, early_salvaged }
    }

    fn with_late_table() -> Self {
        Self::killed_after(&format!("CREATE TABLE late AS {MANY_ROWS}"))
    }

    /// What `late` is called if it is salvaged.
    fn late_salvaged(&self) -> String {
        let mut names = self.linkwire.table_files().into_iter().map(|file| salvaged_name(&file));
        names.find(|name| *name != self.early_salvaged).expect("a large commit writes segments")
    }

    fn replace_catalog(&self, files: &CatalogFiles) {
        for (path, _) in catalog_files(&self.linkwire) {
            fs::remove_file(path).unwrap();
        }
        for (path, contents) in files {
            fs::write(path, contents).unwrap();
        }
    }

    fn remove_wal(&self) {
        fs::remove_file(self.linkwire.data_folder().join("catalog.db-wal")).unwrap();
    }

    /// Expects the start to be refused, also at a second try, with all files left as they are. Then salvages.
    #[track_caller]
    fn refuse_and_salvage(&mut self) {
        let checksums = || -> BTreeMap<_, _> {
            let files = self.linkwire.table_files().into_iter();
            files.map(|file| (file.clone(), crc32fast::hash(&fs::read(file).unwrap()))).collect()
        };
        let before = checksums();
        for _ in 0..2 {
            let printed = refused_start(&self.linkwire);
            assert!(printed.contains("linkwire salvage"), "{printed}");
            assert_eq!(checksums(), before);
        }
        salvage_and_start(&mut self.linkwire);
    }

    /// The count and the sum of a table's rows.
    #[track_caller]
    fn totals(&self, table: &str) -> String {
        self.linkwire.connect().row(&format!("SELECT count(*), sum(n) FROM {table}"))
    }
}

fn catalog_files(linkwire: &Linkwire) -> CatalogFiles {
    let mut paths = paths_under(&linkwire.data_folder());
    paths.retain(|path| path.file_name().unwrap().as_encoded_bytes().starts_with(b"catalog.db"));
    paths.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Expects the server to exit with a failure, and returns what it printed.
#[track_caller]
fn refused_start(linkwire: &Linkwire) -> String {
    let log = linkwire.folder().join("refusal");
    let output = File::create(&log).unwrap();
    let mut command = linkwire_command(linkwire.folder());
    command.args(SERVE).args(["--listen", "127.0.0.1:0"]).stdout(output.try_clone().unwrap()).stderr(output);
    let mut server = command.spawn().unwrap();
    let printed = || fs::read_to_string(&log).unwrap();
    retry(|| {
        if printed().contains("listening on") {
            server.kill().unwrap();
        }
        server.try_wait().unwrap().ok_or("linkwire neither starts nor exits")
    });
    assert_eq!(server.wait().unwrap().code(), Some(1), "the start was not refused:\n{}", printed());
    printed()
}

#[test]
fn a_missing_or_empty_catalog_is_made_anew_by_salvage() {
    for is_missing in [true, false] {
        let mut folder = Folder::with_late_table();
        let late = folder.late_salvaged();
        folder.replace_catalog(&Vec::new());
        if !is_missing {
            folder.linkwire.write("data/catalog.db", "");
        }
        folder.refuse_and_salvage();
        // A new table must not get the id, and with it the files, of a lost one.
        folder.linkwire.connect().run(&format!("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS {MANY_ROWS}"));
        folder.linkwire.restart();
        assert_eq!(folder.totals(&folder.early_salvaged), "2|-3");
        assert_eq!(folder.totals(&late), MANY_TOTALS);
        assert_eq!(folder.totals("a"), "1|1");
    }
}

#[test]
fn a_table_that_an_older_catalog_lacks_is_salvaged() {
    let mut folder = Folder::with_late_table();
    let late = folder.late_salvaged();
    folder.replace_catalog(&folder.early_catalog);
    folder.refuse_and_salvage();
    assert_eq!(folder.totals("early"), "2|-3");
    assert_eq!(folder.totals(&late), MANY_TOTALS);
}

#[test]
fn rows_that_an_older_catalog_lacks_are_salvaged() {
    let mut folder = Folder::killed_after(&format!("INSERT INTO early {MANY_ROWS}"));
    folder.replace_catalog(&folder.early_catalog);
    folder.refuse_and_salvage();
    assert_eq!(folder.totals(&format!("{} WHERE n > 0", folder.early_salvaged)), MANY_TOTALS);
}

#[test]
fn a_table_that_only_the_lost_wal_listed_is_salvaged() {
    let mut folder = Folder::with_late_table();
    let late = folder.late_salvaged();
    folder.remove_wal();
    folder.refuse_and_salvage();
    assert_eq!(folder.totals("early"), "2|-3");
    assert_eq!(folder.totals(&late), MANY_TOTALS);
}

#[test]
fn a_lost_wal_is_noticed_though_no_segment_file_shows_it() {
    for work in ["INSERT INTO early VALUES (10)", THREE_COMMITS] {
        let mut folder = Folder::killed_after(work);
        folder.remove_wal();
        folder.refuse_and_salvage();
        assert_eq!(folder.totals("early WHERE n < 0"), "2|-3");
    }
}

#[test]
fn a_lost_or_damaged_journal_is_noticed() {
    for is_lost in [true, false] {
        let mut folder = Folder::killed_after(THREE_COMMITS);
        let journal = folder.linkwire.data_folder().join("journal");
        let mut bytes = fs::read(&journal).unwrap();
        let last = bytes.iter().rposition(|byte| *byte != 0).unwrap();
        bytes[last] ^= 1;
        if is_lost { fs::remove_file(&journal) } else { fs::write(&journal, bytes) }.unwrap();
        folder.refuse_and_salvage();
        assert_eq!(folder.totals("early"), if is_lost { "3|7" } else { "4|27" });
    }
}

#[test]
fn a_clean_stop_puts_all_rows_into_segment_files() {
    let mut folder = Folder::killed_after("INSERT INTO early VALUES (10)");
    folder.linkwire.restart();
    folder.linkwire.connect().run("INSERT INTO early VALUES (100)");
    assert!(folder.linkwire.terminate().success());
    folder.replace_catalog(&Vec::new());
    folder.refuse_and_salvage();
    assert_eq!(folder.totals(&folder.early_salvaged), "4|107");
}

#[test]
fn salvage_needs_the_server_stopped_and_leaves_a_sound_folder_as_it_is() {
    let mut folder = Folder::killed_after("INSERT INTO early VALUES (10)");
    salvage_and_start(&mut folder.linkwire);
    let (succeeded, printed) = folder.linkwire.command("salvage --data-dir data");
    assert!(!succeeded, "{printed}");
    assert_eq!(folder.totals("early"), "3|7");
    assert_eq!(folder.linkwire.connect().row("SELECT count(*) FROM pg_tables WHERE schemaname = 'salvaged'"), "0");
}
