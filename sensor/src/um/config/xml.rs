//! The XML form. An application, its contexts and their topics each inherit from the element
//! around them, then apply the templates that they name, then their own options.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};
use roxmltree::{Document, Node, ParsingOptions};

use super::{Settings, UmConfig, UmOption, printable};

/// UM makes this context for its own monitoring, so it says nothing about the application's data.
const MONITORING_CONTEXT: &str = "29west_statistics_context";

pub fn parse(text: &str) -> Result<UmConfig> {
    // XML allows nothing before its declaration, but people leave blank lines there.
    let body = text.trim_start();
    let skipped_lines = text[..text.len() - body.len()].matches('\n').count();
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(body, options).map_err(|error| {
        let line = match error {
            roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
                body.lines().count()
            }
            _ => error.pos().row as usize,
        };
        let cause = error.to_string().replace(&format!(" at {}", error.pos()), "");
        anyhow!("line {}: mend the XML: {}", line + skipped_lines, printable(&cause))
    })?;
    let root = document.root_element();
    ensure!(
        is(root, "um-configuration"),
        "this is no UM config: its root is <{}>; give the file whose root is <um-configuration>",
        printable(root.tag_name().name())
    );
    let mut reader =
        Reader { config: UmConfig::default(), templates: HashMap::new(), skipped_lines };
    reader.read(root)?;
    Ok(reader.config)
}

struct Reader {
    config: UmConfig,
    templates: HashMap<String, Settings>,
    skipped_lines: usize,
}

impl Reader {
    fn read(&mut self, root: Node) -> Result<()> {
        for template in root.descendants().filter(|&node| is(node, "template")) {
            let name = attribute(template, "name").unwrap_or_default();
            let mut settings = self.templates.remove(name).unwrap_or_default();
            self.apply_options(template, &mut settings)?;
            self.templates.insert(name.to_owned(), settings);
        }
        let applications: Vec<_> =
            root.descendants().filter(|&node| is(node, "application")).collect();
        for &application in &applications {
            self.read_application(application)?;
        }
        if applications.is_empty() {
            ensure!(
                !self.templates.is_empty(),
                "the file has no <template> and no <application>; give the one with their options"
            );
            // Nothing says who uses which template, so any of them may be in use.
            for (&key, &value) in self.templates.values().flatten() {
                self.config.given.entry(key).or_default().insert(Some(value));
            }
        }
        Ok(())
    }

    fn read_application(&mut self, application: Node) -> Result<()> {
        let mut settings = self.settings_at(application, &Settings::new())?;
        let mut has_context = false;
        for list in children(application, "contexts") {
            settings = self.settings_at(list, &settings)?;
            for context in children(list, "context").filter(|&context| {
                !is_denied(context) && attribute(context, "name") != Some(MONITORING_CONTEXT)
            }) {
                has_context = true;
                self.read_context(context, &settings)?;
            }
        }
        if !has_context {
            self.config.give("source", &settings);
            self.config.give("receiver", &settings);
        }
        Ok(())
    }

    fn read_context(&mut self, context: Node, inherited: &Settings) -> Result<()> {
        let settings = self.settings_at(context, inherited)?;
        for (name, scope) in [("sources", "source"), ("receivers", "receiver")] {
            if children(context, name).next().is_none() {
                self.config.give(scope, &settings);
            }
            for list in children(context, name) {
                self.read_topics(list, scope, &settings)?;
            }
        }
        for list in children(context, "wildcard-receivers").filter(Node::has_children) {
            self.read_topics(list, "receiver", &settings)?;
        }
        Ok(())
    }

    fn read_topics(&mut self, list: Node, scope: &str, inherited: &Settings) -> Result<()> {
        let settings = self.settings_at(list, inherited)?;
        let mut others_remain = !is(list, "wildcard-receivers");
        for topic in children(list, "topic").chain(children(list, "wildcard-receiver")) {
            let pattern = attribute(topic, "pattern").unwrap_or(".*");
            let matches_all = matches!(pattern.trim_matches(['^', '$']), ".*" | ".+");
            others_remain &= !matches_all || attribute(topic, "topicname").is_some();
            if !is_denied(topic) {
                let settings = self.settings_at(topic, &settings)?;
                self.config.give(scope, &settings);
            }
        }
        if others_remain {
            self.config.give(scope, &settings);
        }
        Ok(())
    }

    fn settings_at(&mut self, node: Node, inherited: &Settings) -> Result<Settings> {
        let mut settings = inherited.clone();
        let names = attribute(node, "template").unwrap_or_default().split(',').map(str::trim);
        for name in names.filter(|name| !name.is_empty()) {
            let Some(template) = self.templates.get(name) else {
                bail!(
                    "line {}: there is no template `{}`; define it, or correct the name",
                    self.line(node),
                    printable(name)
                );
            };
            settings.extend(template);
        }
        self.apply_options(node, &mut settings)?;
        Ok(settings)
    }

    fn apply_options(&mut self, node: Node, settings: &mut Settings) -> Result<()> {
        for list in children(node, "options") {
            let scope = attribute(list, "type").or_else(|| scope_of_place(node));
            for element in children(list, "option") {
                let Some(option) = attribute(element, "name").and_then(UmOption::named) else {
                    continue;
                };
                let line = self.line(element);
                let Some(value) = attribute(element, "default-value") else {
                    // Without a value, an option can still limit what the application may set.
                    ensure!(
                        element.children().any(|child| is(child, "allow") || is(child, "deny")),
                        "line {line}: the option has no value; give it as default-value=\"{}\"",
                        option.default
                    );
                    continue;
                };
                if self.config.in_scope(line, option, scope.unwrap_or(option.scope)) {
                    settings.insert(option.key, option.read(line, value)?);
                }
            }
        }
        Ok(())
    }

    fn line(&self, node: Node) -> usize {
        let before = &node.document().input_text().as_bytes()[..node.range().start];
        before.iter().filter(|&&byte| byte == b'\n').count() + 1 + self.skipped_lines
    }
}

fn scope_of_place(node: Node) -> Option<&'static str> {
    node.ancestors().find_map(|node| {
        [("sources", "source"), ("receivers", "receiver")]
            .into_iter()
            .find_map(|(name, scope)| is(node, name).then_some(scope))
    })
}

fn is(node: Node, name: &str) -> bool {
    node.tag_name().name().eq_ignore_ascii_case(name)
}

fn is_denied(node: Node) -> bool {
    attribute(node, "rule").is_some_and(|rule| rule.eq_ignore_ascii_case("deny"))
}

fn children<'a, 'input>(
    node: Node<'a, 'input>,
    name: &'static str,
) -> impl Iterator<Item = Node<'a, 'input>> {
    node.children().filter(move |&child| is(child, name))
}

fn attribute<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    let found = node.attributes().find(|attribute| attribute.name().eq_ignore_ascii_case(name));
    found.map(|attribute| attribute.value().trim())
}
