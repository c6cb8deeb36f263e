//! Reads an XML file into a tree, and replaces each XInclude with the file that it names.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use roxmltree::{Document, Node, ParsingOptions};

use super::warnings::Warnings;
use super::xml_size::XmlSize;
use crate::plain_text::{file_name, printable, visible};
use crate::text_file::{SizeLimit, read_text};

const XINCLUDE: [&str; 2] = ["http://www.w3.org/2001/XInclude", "http://www.w3.org/2003/XInclude"];
/// The limit for nested elements and nested includes together.
const MAX_DEPTH: usize = 64;
/// In these two limits, a file counts each time that it is included.
const MAX_ELEMENTS: usize = 2_000_000;
const MAX_ATTRIBUTE_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct FileLine {
    /// None in the main file, whose name the caller puts before every message.
    file: Option<Rc<str>>,
    line: usize,
}

impl fmt::Display for FileLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{file}: line {}", self.line),
            None => write!(f, "line {}", self.line),
        }
    }
}

pub struct Element {
    pub name: String,
    pub at: FileLine,
    attributes: Vec<(String, String)>,
    children: Vec<Rc<Element>>,
    /// The number of elements in this subtree, counting this one.
    size: usize,
    /// The length of all attribute values in this subtree.
    attribute_bytes: usize,
    height: usize,
}

impl Element {
    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        let found = self.attributes.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    pub fn children(&self, name: &'static str) -> impl Iterator<Item = &Element> {
        self.children.iter().map(Rc::as_ref).filter(move |child| child.is(name))
    }

    /// The outermost elements with this name, at any depth.
    pub fn find_all(&self, name: &str) -> Vec<&Element> {
        match self.is(name) {
            true => vec![self],
            false => self.children.iter().flat_map(|child| child.find_all(name)).collect(),
        }
    }
}

pub fn parse(text: &str, path: Option<&Path>, warnings: &mut Warnings) -> Result<Rc<Element>> {
    let main = path.and_then(|path| path.canonicalize().ok());
    let files = main.into_iter().map(|main| (main, None)).collect();
    let roots = Loader { warnings, files, size: XmlSize::default() }.parse(text, path, None, 0)?;
    roots
        .into_iter()
        .next()
        .ok_or_else(|| anyhow!("the file has only an include that was not read"))
}

struct Loader<'a> {
    warnings: &'a mut Warnings,
    /// What each file holds, by its real path. None while the file is being read.
    files: HashMap<PathBuf, Option<Vec<Rc<Element>>>>,
    /// Of all files so far.
    size: XmlSize,
}

struct XmlFile<'a> {
    path: Option<&'a Path>,
    /// The line on which the XML begins, after any blank lines.
    start: FileLine,
    line_ends: Vec<usize>,
}

impl XmlFile<'_> {
    fn after_lines(&self, lines: usize) -> FileLine {
        FileLine { line: self.start.line + lines, ..self.start.clone() }
    }

    fn at(&self, node: Node) -> FileLine {
        self.after_lines(self.line_ends.partition_point(|&end| end < node.range().start))
    }
}

impl Loader<'_> {
    fn parse(
        &mut self,
        text: &str,
        path: Option<&Path>,
        name: Option<Rc<str>>,
        depth: usize,
    ) -> Result<Vec<Rc<Element>>> {
        self.size.add_file(text).map_err(|error| match &name {
            Some(name) => anyhow!("with {name}, {error}"),
            None => error,
        })?;
        // XML allows nothing before its declaration, but people leave blank lines there.
        let body = text.trim_start();
        let line = text[..text.len() - body.len()].matches('\n').count() + 1;
        let line_ends = body.match_indices('\n').map(|(at, _)| at).collect();
        let file = XmlFile { path, start: FileLine { file: name, line }, line_ends };
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document = Document::parse_with_options(body, options).map_err(|error| {
            let row = match error {
                roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
                    body.lines().count()
                }
                _ => error.pos().row as usize,
            };
            let cause = error.to_string().replace(&format!(" at {}", error.pos()), "");
            let at = file.after_lines(row.saturating_sub(1));
            anyhow!("{at}: mend the XML: {}", printable(&cause))
        })?;
        self.children(document.root(), &file, depth)
    }

    fn children(&mut self, parent: Node, file: &XmlFile, depth: usize) -> Result<Vec<Rc<Element>>> {
        let mut elements = Vec::new();
        for node in parent.children().filter(Node::is_element) {
            check_depth(depth, &file.at(node))?;
            if is_xinclude(node, "include") {
                elements.extend(self.include(node, file, depth + 1)?);
            } else {
                elements.push(Rc::new(self.element(node, file, depth + 1)?));
            }
            ensure!(elements.len() <= MAX_ELEMENTS, too_large(&file.at(node)));
        }
        Ok(elements)
    }

    fn element(&mut self, node: Node, file: &XmlFile, depth: usize) -> Result<Element> {
        let (at, children) = (file.at(node), self.children(node, file, depth)?);
        let size = 1 + children.iter().map(|child| child.size).sum::<usize>();
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        ensure!(size <= MAX_ELEMENTS, too_large(&at));
        // A file that was read before may be included at a greater depth.
        check_depth(height, &at)?;
        let attribute_bytes = (node.attributes().map(|it| it.value().len()))
            .chain(children.iter().map(|child| child.attribute_bytes))
            .sum();
        ensure!(
            attribute_bytes <= MAX_ATTRIBUTE_BYTES,
            "{at}: with its includes, the config has over {} of attributes",
            SizeLimit(MAX_ATTRIBUTE_BYTES)
        );
        let attributes = node.attributes().map(|it| (it.name().into(), it.value().trim().into()));
        let (name, attributes) = (node.tag_name().name().to_owned(), attributes.collect());
        Ok(Element { name, at, attributes, children, size, attribute_bytes, height })
    }

    fn include(&mut self, node: Node, file: &XmlFile, depth: usize) -> Result<Vec<Rc<Element>>> {
        let (at, href) = (file.at(node), node.attribute("href").unwrap_or_default().trim());
        let path = match local_path(node, href, file.path) {
            Ok(path) => path,
            Err(cause) => {
                self.warn_unread(&at, &visible(href, &[]), cause);
                return Ok(Vec::new());
            }
        };
        let (name, real) = (file_name(&path), path.canonicalize().unwrap_or_else(|_| path.clone()));
        match self.files.get(&real) {
            Some(Some(elements)) => return Ok(elements.clone()),
            Some(None) => bail!("{at}: {name} includes itself; remove this include"),
            None => {}
        }
        let text = match read_regular_file(&path) {
            Ok(text) => text,
            Err(cause) if cause.kind() == ErrorKind::FileTooLarge => {
                bail!("{at}: cannot include {name}: {cause}")
            }
            Err(cause) => {
                self.warn_unread(&at, &name, cause);
                let fallback = node.children().find(|&child| is_xinclude(child, "fallback"));
                return fallback.map_or(Ok(Vec::new()), |it| self.children(it, file, depth));
            }
        };
        self.files.insert(real.clone(), None);
        let elements = self.parse(&text, Some(&path), Some(name.into()), depth)?;
        self.files.insert(real, Some(elements.clone()));
        Ok(elements)
    }

    fn warn_unread(&mut self, at: &FileLine, name: &str, cause: impl fmt::Display) {
        self.warnings.add(at, format_args!("the include `{name}` is not read: {cause}"));
    }
}

fn local_path(include: Node, href: &str, including: Option<&Path>) -> Result<PathBuf> {
    let local =
        ["file://localhost", "file://", "file:"].iter().find_map(|it| href.strip_prefix(it));
    ensure!(
        local.is_some() || !href.contains("://"),
        "the sensor fetches no URL; save the file beside this one, and give its name as href"
    );
    ensure!(!href.is_empty(), "it has no href");
    ensure!(
        !include.has_attribute("xpointer") && include.attribute("parse") != Some("text"),
        "the sensor includes only whole XML files, with no xpointer and no parse=\"text\""
    );
    let Some(folder) = including.and_then(Path::parent) else { bail!("the config is no file") };
    Ok(folder.join(&*percent_decode_str(local.unwrap_or(href)).decode_utf8_lossy()))
}

/// Opening a pipe or a device could wait for ever.
fn read_regular_file(path: &Path) -> io::Result<String> {
    match path.metadata()?.is_file() {
        true => read_text(path, SizeLimit::UM_CONFIG),
        false => Err(io::Error::other("it is no regular file")),
    }
}

fn is_xinclude(node: Node, name: &str) -> bool {
    XINCLUDE.iter().any(|&namespace| node.has_tag_name((namespace, name)))
}

fn check_depth(depth: usize, at: &FileLine) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, "{at}: elements and includes are nested over {MAX_DEPTH} deep");
    Ok(())
}

fn too_large(at: &FileLine) -> String {
    format!("{at}: with its includes, the config has over {MAX_ELEMENTS} elements")
}
