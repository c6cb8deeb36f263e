//! The XML form. An application, its contexts and their topics each inherit from the element
//! around them, then apply the templates that they name, then their own options.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::UmConfig;
use super::applications::Rule;
use super::options::{OptionValues, UmOption};
use super::topics::Matcher;
use super::xml_tree::{self, Element};
use crate::plain_text::printable;
use crate::um::Role;

/// UM makes this context for its own monitoring, so it says nothing about the application's data.
const MONITORING_CONTEXT: &str = "29west_statistics_context";

pub fn parse(text: &str, path: Option<&Path>) -> Result<UmConfig> {
    let mut config = UmConfig::default();
    let root = xml_tree::parse(text, path, &mut config.warnings)?;
    ensure!(
        root.is("um-configuration"),
        "this is no UM config: its root is <{}>; give the file whose root is <um-configuration>",
        printable(&root.name)
    );
    // An include that was not read may be the cause of an error, such as an unknown template.
    let unread = config.warnings().first().cloned();
    let mut builder = ConfigBuilder { config, templates: HashMap::new(), application: None };
    builder.read(&root).map_err(|error| match unread {
        Some(unread) => anyhow!("{error}. Also, {unread}"),
        None => error,
    })?;
    builder.config.applications.topics.compile()?;
    Ok(builder.config)
}

struct ConfigBuilder {
    config: UmConfig,
    templates: HashMap<String, OptionValues>,
    /// The number of the application that is being read, if it has a name.
    application: Option<usize>,
}

/// The topics that a `<topic>` or a `<wildcard-receiver>` stands for.
#[derive(Clone, Copy, PartialEq)]
enum TopicSet {
    All,
    Only(Matcher),
    /// The sensor cannot evaluate the pattern, so each topic may match or not.
    Unknown,
}

impl TopicSet {
    fn matcher(self) -> Option<Matcher> {
        if let TopicSet::Only(matcher) = self { Some(matcher) } else { None }
    }
}

impl ConfigBuilder {
    fn read(&mut self, root: &Element) -> Result<()> {
        for template in root.find_all("template") {
            let name = template.attribute("name").unwrap_or_default();
            let mut settings = self.templates.remove(name).unwrap_or_default();
            self.apply_options(template, None, &mut settings)?;
            self.templates.insert(name.to_owned(), settings);
        }
        let applications = root.find_all("application");
        if applications.is_empty() {
            return self.use_every_template();
        }
        applications.into_iter().try_for_each(|application| self.read_application(application))
    }

    /// For a file with no applications. Any template may be in use, so all their values count.
    fn use_every_template(&mut self) -> Result<()> {
        ensure!(
            !self.templates.is_empty(),
            "the file has no <template> and no <application>; give the one with their options"
        );
        let mut settings: OptionValues =
            self.templates.values().flat_map(OptionValues::clone).collect();
        for template in self.templates.values() {
            settings.extend(template);
            self.config.applications.add_unrestricted(None, &settings);
        }
        Ok(())
    }

    fn read_application(&mut self, application: &Element) -> Result<()> {
        let name = application.attribute("name");
        self.application = name.map(|name| self.config.applications.add_name(name));
        let mut settings = self.settings_at(application, None, &OptionValues::new())?;
        let mut has_context = false;
        for list in application.children("contexts") {
            settings = self.settings_at(list, None, &settings)?;
            for context in list.children("context").filter(|context| {
                !is_denied(context) && context.attribute("name") != Some(MONITORING_CONTEXT)
            }) {
                has_context = true;
                self.read_context(context, &settings)?;
            }
        }
        if !has_context {
            self.config.applications.add_unrestricted(self.application, &settings);
        }
        Ok(())
    }

    fn read_context(&mut self, context: &Element, inherited: &OptionValues) -> Result<()> {
        let settings = self.settings_at(context, None, inherited)?;
        for (name, role) in [("sources", Role::Source), ("receivers", Role::Receiver)] {
            if context.children(name).next().is_none() {
                self.add(Rule { role, topics: None, except: None }, &settings);
            }
            for list in context.children(name) {
                self.read_topics(list, role, &settings)?;
            }
        }
        for list in context.children("wildcard-receivers") {
            self.read_wildcards(list, &settings)?;
        }
        Ok(())
    }

    /// Where an allow and a deny both match a topic, the last word of `order` decides. That word
    /// also decides for a topic that nothing matches.
    fn read_topics(&mut self, list: &Element, role: Role, inherited: &OptionValues) -> Result<()> {
        let scope = Some(if role == Role::Source { "source" } else { "receiver" });
        let settings = self.settings_at(list, scope, inherited)?;
        let order = list.attribute("order").unwrap_or_default();
        let deny_wins = order.replace(' ', "").eq_ignore_ascii_case("allow,deny");
        let topics = list.children("topic").map(|it| Ok((it, self.topic_set(it)?)));
        let topics: Vec<_> = topics.collect::<Result<_>>()?;
        // With `allow,deny`, allow rules skip these topics. Otherwise the default rule skips them.
        let excepted: Vec<_> = (topics.iter())
            .filter_map(|&(topic, topic_set)| (!deny_wins || is_denied(topic)).then_some(topic_set))
            .collect();
        let excepts_all = excepted.contains(&TopicSet::All);
        let matchers = excepted.into_iter().filter_map(TopicSet::matcher).collect();
        let except = self.config.applications.except(matchers);
        for (topic, topic_set) in topics.into_iter().filter(|(topic, _)| !is_denied(topic)) {
            let settings = self.settings_at(topic, scope, &settings)?;
            if !(deny_wins && excepts_all) {
                let except = except.filter(|_| deny_wins);
                self.add(Rule { role, topics: topic_set.matcher(), except }, &settings);
            }
        }
        if !deny_wins && !excepts_all {
            self.add(Rule { role, topics: None, except }, &settings);
        }
        Ok(())
    }

    /// UM compares these patterns with the application's as text, so a deny rules out no topic.
    fn read_wildcards(&mut self, list: &Element, inherited: &OptionValues) -> Result<()> {
        let wildcards = list.children("wildcard-receiver").chain(list.children("topic"));
        for wildcard in wildcards.filter(|wildcard| !is_denied(wildcard)) {
            let settings = self.settings_at(list, None, inherited)?;
            let settings = self.settings_at(wildcard, None, &settings)?;
            let topics = self.topic_set(wildcard)?.matcher();
            self.add(Rule { role: Role::Receiver, topics, except: None }, &settings);
        }
        Ok(())
    }

    fn topic_set(&mut self, topic: &Element) -> Result<TopicSet> {
        let topics = &mut self.config.applications.topics;
        if let Some(name) = topic.attribute("topicname") {
            return Ok(TopicSet::Only(topics.add_name(name)));
        }
        let pattern = topic.attribute("pattern").unwrap_or(".*");
        Ok(if topic.attribute("pattern-type") == Some("application-callback") {
            TopicSet::Unknown
        } else if matches!(pattern.trim_matches(['^', '$']), ".*" | ".+") {
            TopicSet::All
        } else if let Some(matcher) =
            topics.add_pattern(pattern).map_err(|error| anyhow!("{}: {error}", topic.at))?
        {
            TopicSet::Only(matcher)
        } else {
            let text = format!(
                "the sensor cannot compile the pattern `{}`, and takes it that any topic may match",
                printable(pattern)
            );
            self.config.warnings.add(&topic.at, text);
            TopicSet::Unknown
        })
    }

    fn add(&mut self, rule: Rule, settings: &OptionValues) {
        self.config.applications.add(self.application, rule, settings);
    }

    /// The settings in force inside `element`. `scope` applies to an `<options>` with no `type`.
    fn settings_at(
        &mut self,
        element: &Element,
        scope: Option<&str>,
        inherited: &OptionValues,
    ) -> Result<OptionValues> {
        let mut own = OptionValues::new();
        let names = element.attribute("template").unwrap_or_default().split(',').map(str::trim);
        for name in names.filter(|name| !name.is_empty()) {
            let Some(template) = self.templates.get(name) else {
                bail!(
                    "{}: there is no template `{}`; define it, or correct the name",
                    element.at,
                    printable(name)
                );
            };
            own.extend(template);
        }
        self.apply_options(element, scope, &mut own)?;
        // A context exists before its sources and receivers, so their templates cannot change it.
        if !["application", "contexts", "context"].iter().any(|name| element.is(name)) {
            own.retain(|name, _| UmOption::named(name).is_some_and(|it| it.scope != "context"));
        }
        Ok(inherited.clone().into_iter().chain(own).collect())
    }

    fn apply_options(
        &mut self,
        parent: &Element,
        scope: Option<&str>,
        settings: &mut OptionValues,
    ) -> Result<()> {
        let warnings = &mut self.config.warnings;
        for list in parent.children("options") {
            for element in list.children("option") {
                let Some(option) = element.attribute("name").and_then(UmOption::named) else {
                    continue;
                };
                let scope = list.attribute("type").or(scope).unwrap_or(option.scope);
                // Without a value, an option can still limit what the application may set.
                let limits = element.children("allow").chain(element.children("deny")).count();
                if let Some(value) = element.attribute("default-value") {
                    warnings.set(&element.at, (scope, option, value), settings)?;
                } else if limits == 0 {
                    let example = option.example();
                    let text =
                        format!("the option has no value; give it as default-value=\"{example}\"");
                    warnings.mistake(&element.at, option, text)?;
                }
            }
        }
        Ok(())
    }
}

fn is_denied(element: &Element) -> bool {
    element.attribute("rule").is_some_and(|rule| rule.eq_ignore_ascii_case("deny"))
}
