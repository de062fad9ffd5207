//! A disk that loses unflushed writes, counts and slows flushes, and fills up.
//!
//! `kill -9` loses nothing that the kernel has been given, so it cannot show a missing flush. Here the server runs
//! with `file_layer.c` preloaded, which notes what each flush made durable. A power cut is a kill, after which the
//! data folder is built anew from those notes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use tempfile::TempDir;

use super::{SERVE, paths_under};
use crate::rig::{Linkwire, linkwire_command};

/// The offsets of the fields of `controls` in `file_layer.c`.
const FLUSHES: u64 = 0;
const DELAY_MICROS: u64 = 8;
const CAPACITY: u64 = 16;

pub struct FileLayer {
    /// Holds the compiled library and the notes.
    folder: TempDir,
    data: PathBuf,
}

/// What a name in a folder stands for.
#[derive(Clone, Copy)]
struct Node {
    inode: u64,
    is_folder: bool,
}

impl Node {
    fn at(path: &Path) -> Self {
        let metadata = path.metadata().unwrap();
        Self { inode: metadata.ino(), is_folder: metadata.is_dir() }
    }
}

impl FileLayer {
    /// Starts a server on an empty data folder that is behind a new layer.
    pub fn start() -> (Self, Linkwire) {
        let mut linkwire = Linkwire::stopped();
        fs::create_dir(linkwire.data_folder()).unwrap();
        let layer = Self { folder: tempfile::tempdir().unwrap(), data: linkwire.data_folder().canonicalize().unwrap() };
        fs::write(layer.folder.path().join("layer.c"), include_str!("file_layer.c")).unwrap();
        let arguments = "-shared -fPIC -pthread -o layer.so layer.c -ldl".split(' ');
        let compiled = Command::new("cc").args(arguments).current_dir(&layer.folder).status();
        assert!(compiled.expect("cc is installed: run scripts/test").success());
        layer.launch(&mut linkwire);
        (layer, linkwire)
    }

    /// Starts the server on what the folder holds now, with no delay and no capacity set.
    fn launch(&self, linkwire: &mut Linkwire) {
        fs::create_dir(self.notes()).unwrap();
        fs::write(self.notes().join("controls"), [0; 24]).unwrap();
        let mut command = linkwire_command(linkwire.folder());
        command.args(SERVE).env("LD_PRELOAD", self.folder.path().join("layer.so"));
        command.env("FILE_LAYER_DATA", &self.data).env("FILE_LAYER_NOTES", self.notes());
        linkwire.launch(command);
    }

    /// Kills the server, and starts it on only what was flushed. With `luck`, a random part of the rest survives too.
    pub fn cut_power(&self, linkwire: &mut Linkwire, luck: Option<&mut StdRng>) {
        linkwire.kill();
        let present = paths_under(&self.data).into_iter().chain([self.data.clone()]);
        let mut cut = PowerCut {
            notes: self.notes(),
            present: present.map(|path| (Node::at(&path).inode, path)).collect(),
            luck,
        };
        let rebuilt = self.data.with_extension("rebuilt");
        cut.rebuild(Node::at(&self.data), &rebuilt);
        fs::remove_dir_all(&self.data).unwrap();
        fs::remove_dir_all(self.notes()).unwrap();
        fs::rename(rebuilt, &self.data).unwrap();
        self.launch(linkwire);
    }

    /// How many files and folders the server has flushed since it started.
    pub fn flushes(&self) -> u64 {
        let mut bytes = [0; 8];
        self.controls().read_exact_at(&mut bytes, FLUSHES).unwrap();
        u64::from_ne_bytes(bytes)
    }

    /// Makes each flush take this long.
    pub fn delay_flushes(&self, delay: Duration) {
        self.controls().write_all_at(&(delay.as_micros() as u64).to_ne_bytes(), DELAY_MICROS).unwrap();
    }

    /// Makes a write fail with ENOSPC if it would take the folder more than `bytes` past its present size.
    pub fn leave_room(&self, bytes: u64) {
        let files = paths_under(&self.data).into_iter().filter_map(|path| path.metadata().ok());
        let used: u64 = files.filter(|file| file.is_file()).map(|file| file.len()).sum();
        self.controls().write_all_at(&(used + bytes).to_ne_bytes(), CAPACITY).unwrap();
    }

    fn controls(&self) -> File {
        File::options().read(true).write(true).open(self.notes().join("controls")).unwrap()
    }

    fn notes(&self) -> PathBuf {
        self.folder.path().join("notes")
    }
}

/// Builds a data folder as a power cut leaves it.
struct PowerCut<'a> {
    notes: PathBuf,
    /// Where each inode was when the server was killed.
    present: BTreeMap<u64, PathBuf>,
    luck: Option<&'a mut StdRng>,
}

impl PowerCut<'_> {
    fn rebuild(&mut self, node: Node, path: &Path) {
        if node.is_folder {
            fs::create_dir(path).unwrap();
            for (name, child) in self.surviving_names(node) {
                self.rebuild(child, &path.join(name));
            }
        } else {
            fs::write(path, self.surviving_contents(node)).unwrap();
        }
    }

    /// Each name that was added, removed or replaced since the folder's last flush has its own luck.
    fn surviving_names(&mut self, folder: Node) -> BTreeMap<String, Node> {
        let mut names = BTreeMap::new();
        for line in String::from_utf8(self.flushed(folder)).unwrap().lines() {
            let fields: Vec<_> = line.splitn(3, ' ').collect();
            names.insert(fields[2].to_owned(), Node { inode: fields[0].parse().unwrap(), is_folder: fields[1] == "d" });
        }
        let entries = self.present.get(&folder.inode).into_iter().flat_map(|path| path.read_dir().unwrap().flatten());
        let latest: BTreeMap<_, _> =
            entries.map(|entry| (entry.file_name().into_string().unwrap(), Node::at(&entry.path()))).collect();
        names.retain(|name, _| latest.contains_key(name) || !self.is_lucky());
        names.extend(latest.into_iter().filter(|_| self.is_lucky()));
        names
    }

    /// With luck, the latest contents reached the disk, wholly or up to some sector.
    fn surviving_contents(&mut self, file: Node) -> Vec<u8> {
        const SECTOR: usize = 512;
        let flushed = self.flushed(file);
        let Some(path) = self.present.get(&file.inode).cloned().filter(|_| self.is_lucky()) else {
            return flushed;
        };
        let mut contents = fs::read(path).unwrap();
        if let Some(random) = &mut self.luck
            && random.random_bool(0.5)
        {
            contents.truncate(random.random_range(0..=contents.len() / SECTOR) * SECTOR);
            contents.extend(flushed.get(contents.len()..).unwrap_or_default());
        }
        contents
    }

    /// The note of a file's or a folder's last flush, which is empty if there was none.
    fn flushed(&self, node: Node) -> Vec<u8> {
        fs::read(self.notes.join(node.inode.to_string())).unwrap_or_default()
    }

    fn is_lucky(&mut self) -> bool {
        self.luck.as_mut().is_some_and(|random| random.random_bool(0.5))
    }
}
