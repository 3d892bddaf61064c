//! Templates. Their white space is worked out here, by Terraform's rules: `~` reaches no further
//! than one line, and acts before a `<<-` heredoc loses its indentation.

use hcl_edit::template::{Directive, Element, Strip, Template};
use hcl_edit::{Spanned, parser};

use super::Lowering;
use crate::import::terraform::syntax::{Loop, Node, Part};
use crate::import::value::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Quoted,
    Lines,
    Flush,
}

enum Token {
    /// The lines of one literal.
    Text(Vec<String>),
    /// A `${}` or a `%{}`.
    Mark(Strip),
}

impl Lowering<'_> {
    pub(super) fn template(&mut self, template: &Template, style: Style) -> Node {
        let mut tokens = Vec::new();
        self.tokens(template, style, &mut tokens);
        strip(&mut tokens);
        if style == Style::Flush {
            flush(&mut tokens);
        }
        let mut texts = tokens.into_iter().filter_map(|token| match token {
            Token::Text(lines) => Some(lines.concat()),
            Token::Mark(_) => None,
        });
        let parts = self.parts(template, &mut texts);
        match <[Part; 1]>::try_from(parts) {
            Ok([Part::Value(only)]) => only.node,
            Ok([Part::Text(text)]) => Node::Literal(Kind::text(text).at(&self.place(template))),
            Ok(directive) => Node::Template(directive.into()),
            Err(parts) => Node::Template(parts),
        }
    }

    fn tokens(&self, template: &Template, style: Style, tokens: &mut Vec<Token>) {
        for element in template {
            let sections = match element {
                Element::Literal(text) => {
                    tokens.push(Token::Text(self.lines_of(text, style)));
                    continue;
                }
                Element::Interpolation(value) => vec![(value.strip, None)],
                Element::Directive(directive) => match &**directive {
                    Directive::If(it) => [(it.if_expr.strip, Some(&it.if_expr.template))]
                        .into_iter()
                        .chain(it.else_expr.iter().map(|or| (or.strip, Some(&or.template))))
                        .chain([(it.endif_expr.strip, None)])
                        .collect(),
                    Directive::For(it) => vec![
                        (it.for_expr.strip, Some(&it.for_expr.template)),
                        (it.endfor_expr.strip, None),
                    ],
                },
            };
            for (strip, body) in sections {
                tokens.push(Token::Mark(strip));
                body.into_iter().for_each(|body| self.tokens(body, style, tokens));
            }
        }
    }

    /// From the source, since the parser has its own rules for indentation, and none for the
    /// escapes inside a directive.
    fn lines_of(&self, literal: &Spanned<String>, style: Style) -> Vec<String> {
        let source = self.source(literal);
        if style == Style::Quoted {
            let unescaped = parser::parse_expr(&format!("\"{source}\"")).ok();
            return vec![
                unescaped.as_ref().and_then(|it| it.as_str()).unwrap_or(literal).to_owned(),
            ];
        }
        let text = source.replace("$${", "${").replace("%%{", "%{");
        text.split_inclusive('\n').map(str::to_owned).collect()
    }

    /// `texts` are the literals, in the order of [`Self::tokens`].
    fn parts(&mut self, template: &Template, texts: &mut dyn Iterator<Item = String>) -> Vec<Part> {
        let part = |element: &Element| match element {
            Element::Literal(_) => Part::Text(texts.next().unwrap_or_default()),
            Element::Interpolation(value) => Part::Value(self.expr(&value.expr)),
            Element::Directive(directive) => match &**directive {
                Directive::If(it) => Part::If(
                    self.expr(&it.if_expr.cond_expr),
                    self.parts(&it.if_expr.template, texts),
                    it.else_expr.iter().flat_map(|or| self.parts(&or.template, texts)).collect(),
                ),
                Directive::For(it) => {
                    let each = Loop {
                        key: it.for_expr.key_var.as_ref().map(|name| name.as_str().to_owned()),
                        member: it.for_expr.value_var.as_str().to_owned(),
                        over: self.expr(&it.for_expr.collection_expr),
                    };
                    Part::For(each, self.parts(&it.for_expr.template, texts))
                }
            },
        };
        template.iter().map(part).collect()
    }
}

fn strip(tokens: &mut [Token]) {
    for at in 1..tokens.len() {
        match tokens.get_mut(at - 1..=at) {
            Some([Token::Text(lines), Token::Mark(strip)]) if strip.strip_start() => {
                lines.last_mut().into_iter().for_each(|line| line.truncate(line.trim_end().len()));
            }
            Some([Token::Mark(strip), Token::Text(lines)]) if strip.strip_end() => {
                lines.first_mut().into_iter().for_each(|line| *line = line.trim_start().into());
            }
            _ => {}
        }
    }
}

fn flush(tokens: &mut [Token]) {
    let (mut least, mut starts_line, mut indented) = (usize::MAX, true, Vec::new());
    for token in tokens {
        let Token::Text(lines) = token else {
            least = if starts_line { 0 } else { least };
            starts_line = false;
            continue;
        };
        for line in lines {
            let ends_line = line.ends_with('\n');
            if starts_line && !(ends_line && line.trim().is_empty()) {
                least = least.min(line.chars().take_while(|c| c.is_whitespace()).count());
                indented.push(line);
            }
            starts_line = ends_line;
        }
    }
    indented.into_iter().for_each(|line| *line = line.chars().skip(least).collect());
}
