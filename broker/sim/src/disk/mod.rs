//! One machine's file system. It promises no more than POSIX does: syncing a file says nothing
//! about its name, nor syncing a directory about the files in it.

mod node;

use std::{
    ffi::OsStr,
    fmt, io,
    path::{Component, Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use nsq_log::fs::{self, FileSystem, Mode, OpenFile};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

pub use self::node::Loss;
use self::node::{Change, Directory, File};

const ROOT: usize = 0;

/// What goes wrong with a call that is yet to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The process dies in it. Neither it nor any later call changes anything.
    Halt,
    FailedSync,
    /// Only a part is written, as on a full disk.
    ShortWrite,
}

enum Node {
    File(File),
    Directory(Directory),
}

struct State {
    nodes: Vec<Node>,
    random: SmallRng,
    boot: u64,
    /// A trouble, and how many of the calls that it could hit come first.
    fuse: Option<(Trouble, u32)>,
    halted: bool,
    failed_syncs: u64,
}

#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

impl Disk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            nodes: vec![Node::Directory(Directory::default())],
            random: SmallRng::seed_from_u64(seed),
            boot: seed,
            fuse: None,
            halted: false,
            failed_syncs: 0,
        })))
    }

    /// Paths are on this disk until another is mounted.
    pub fn mount(&self) {
        fs::mount(Rc::new(self.clone()));
    }

    pub fn arm(&self, trouble: Trouble, after_calls: u32) {
        self.0.lock().fuse = Some((trouble, after_calls));
    }

    pub fn armed(&self) -> Option<Trouble> {
        self.0.lock().fuse.map(|(trouble, _)| trouble)
    }

    pub fn disarm(&self) {
        self.0.lock().fuse = None;
    }

    pub fn has_halted(&self) -> bool {
        self.0.lock().halted
    }

    pub fn failed_syncs(&self) -> u64 {
        self.0.lock().failed_syncs
    }

    /// Takes calls again, from the next process.
    pub fn resume(&self) {
        self.0.lock().halted = false;
    }

    pub fn cut_power(&self, loss: Loss) {
        let State { nodes, random, boot, .. } = &mut *self.0.lock();
        *boot = random.random();
        for node in nodes {
            match node {
                Node::File(file) => file.cut_power(loss, random),
                Node::Directory(directory) => directory.cut_power(loss, random),
            }
        }
    }

    /// Every file's path and size.
    pub fn files(&self) -> Vec<(PathBuf, usize)> {
        let mut found = Vec::new();
        self.0.lock().walk(ROOT, Path::new("/"), &mut |path, file| {
            found.push((path.to_owned(), file.shown.len()))
        });
        found
    }

    pub fn any_file(&self, holds: impl Fn(&[u8]) -> bool) -> bool {
        let mut found = false;
        self.0.lock().walk(ROOT, Path::new("/"), &mut |_, file| found |= holds(&file.shown));
        found
    }

    pub fn flip(&self, path: &Path, position: usize, bit: u8) {
        let mut state = self.0.lock();
        let node = state.find(path).expect("the file exists");
        state.file(node).flip(position, bit);
    }

    pub fn is_spoilt(&self) -> bool {
        let mut spoilt = false;
        self.0.lock().walk(ROOT, Path::new("/"), &mut |_, it| spoilt |= it.spoilt_at.is_some());
        spoilt
    }

    /// Removes a file behind the broker's back, for good.
    pub fn lose(&self, path: &Path) {
        let mut state = self.0.lock();
        let (directory, name) = state.parent(path).expect("the file exists");
        directory.change(vec![(name.into(), None)]);
        directory.sync();
    }
}

impl State {
    fn find(&self, path: &Path) -> io::Result<usize> {
        let mut way = vec![ROOT];
        for component in path.components() {
            match (component, &self.nodes[way[way.len() - 1]]) {
                (Component::Normal(name), Node::Directory(directory)) => {
                    way.push(*directory.shown.get(name).ok_or(io::ErrorKind::NotFound)?)
                }
                (Component::Normal(_), _) => return Err(io::ErrorKind::NotADirectory.into()),
                (Component::ParentDir, _) => way.truncate((way.len() - 1).max(1)),
                _ => {}
            }
        }
        Ok(way[way.len() - 1])
    }

    fn directory(&mut self, path: &Path) -> io::Result<&mut Directory> {
        let node = self.find(path)?;
        match &mut self.nodes[node] {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => Err(io::ErrorKind::NotADirectory.into()),
        }
    }

    fn parent<'a>(&mut self, path: &'a Path) -> io::Result<(&mut Directory, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).expect("not the root");
        Ok((self.directory(parent)?, name))
    }

    fn file(&mut self, node: usize) -> &mut File {
        let Node::File(file) = &mut self.nodes[node] else { panic!("a directory used as a file") };
        file
    }

    fn walk(&self, node: usize, path: &Path, visit: &mut dyn FnMut(&Path, &File)) {
        match &self.nodes[node] {
            Node::File(file) => visit(path, file),
            Node::Directory(it) => {
                it.shown.iter().for_each(|(name, node)| self.walk(*node, &path.join(name), visit))
            }
        }
    }

    fn create(&mut self, path: &Path, node: Node) -> io::Result<usize> {
        self.call(Trouble::Halt)?;
        let number = self.nodes.len();
        let (directory, name) = self.parent(path)?;
        directory.change(vec![(name.into(), Some(number))]);
        self.nodes.push(node);
        Ok(number)
    }

    /// Begins a call that changes something. Returns whether `possible` happens to it.
    fn call(&mut self, possible: Trouble) -> io::Result<bool> {
        let mut blown = false;
        if let Some((trouble, calls)) = &mut self.fuse
            && [Trouble::Halt, possible].contains(trouble)
        {
            blown = *calls == 0;
            *calls = calls.saturating_sub(1);
            self.halted |= blown && *trouble == Trouble::Halt;
            self.fuse.take_if(|_| blown);
        }
        if self.halted { Err(io::Error::other("the process has died")) } else { Ok(blown) }
    }
}

impl FileSystem for Disk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn OpenFile>> {
        let mut state = self.0.lock();
        let node = match (state.find(path), mode) {
            (found, Mode::Read | Mode::Write) => found?,
            (Ok(node), Mode::Create) => node,
            (Ok(_), Mode::CreateNew) => return Err(io::ErrorKind::AlreadyExists.into()),
            (Ok(node), Mode::Replace) => {
                state.call(Trouble::Halt)?;
                state.file(node).change(Change::Resize(0));
                node
            }
            (Err(_), _) => state.create(path, Node::File(File::default()))?,
        };
        Ok(Box::new(Handle { disk: self.clone(), node }))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.0.lock().directory(path)?.shown.keys().map(|name| path.join(name)).collect())
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        if self.0.lock().find(path).is_err() {
            self.create_dir_all(path.parent().expect("the root exists"))?;
            self.0.lock().create(path, Node::Directory(Directory::default()))?;
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "only a rename within a directory is simulated");
        let mut state = self.0.lock();
        state.call(Trouble::Halt)?;
        let node = state.find(from)?;
        let (directory, name) = state.parent(from)?;
        directory.change(vec![(name.into(), None), (to.file_name().unwrap().into(), Some(node))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.list(path).into_iter().flatten().try_for_each(|inner| self.remove(&inner))?;
        let mut state = self.0.lock();
        state.call(Trouble::Halt)?;
        state.find(path)?;
        let (directory, name) = state.parent(path)?;
        directory.change(vec![(name.into(), None)]);
        Ok(())
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.call(Trouble::FailedSync)? {
            state.failed_syncs += 1;
            return Err(io::Error::other("input/output error"));
        }
        state.directory(path).map(Directory::sync)
    }

    fn boot_id(&self) -> String {
        self.0.lock().boot.to_string()
    }

    fn random_id(&self) -> u64 {
        self.0.lock().random.random()
    }
}

struct Handle {
    disk: Disk,
    node: usize,
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "file {}", self.node)
    }
}

impl OpenFile for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().file(self.node).shown.len() as u64)
    }

    fn read_onto(&self, bytes: &mut Vec<u8>, position: u64, count: usize) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        let rest = state.file(self.node).shown.get(position as usize..).unwrap_or_default();
        bytes.extend_from_slice(&rest[..count.min(rest.len())]);
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        let short = state.call(Trouble::ShortWrite)?;
        let count = if short { state.random.random_range(0..=bytes.len()) } else { bytes.len() };
        state.file(self.node).change(Change::Write(position as usize, bytes[..count].to_vec()));
        if short { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn evict(&self) {
        self.disk.0.lock().file(self.node).evict();
    }

    fn set_len(&self, size: u64) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        state.call(Trouble::Halt)?;
        state.file(self.node).change(Change::Resize(size as usize));
        Ok(())
    }

    fn sync_data(&self) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        if state.call(Trouble::FailedSync)? {
            state.failed_syncs += 1;
            let mut random = SmallRng::seed_from_u64(state.random.random());
            state.file(self.node).fail_sync(&mut random);
            return Err(io::Error::other("input/output error"));
        }
        state.file(self.node).sync();
        Ok(())
    }
}
