//! From native syntax to our tree.

mod repair;
mod template;

use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use hcl_edit::Span;
use hcl_edit::expr::{self, BinaryOperator, Expression, TraversalOperator, UnaryOperator};
use hcl_edit::parser;
use hcl_edit::structure::{Body, Structure};

use super::syntax::{Attribute, Block, Expr, For, Loop, Node, Step};
use crate::import::limits::{PARSE_SECONDS, STACK_BYTES};
use crate::import::place::{Fault, Lines, Place};
use crate::import::value::Kind;
use repair::{Context, repaired};

pub fn file(text: &str, file: &Place) -> Result<Block, Fault> {
    let body = parsed(text, file, Context::Body { in_value: false }, parser::parse_body)?;
    let mut top = Block::new("", Vec::new(), file);
    Lowering::new(text, file).body(&body, &mut top);
    Ok(top)
}

pub fn expression(text: &str, place: &Place) -> Result<Expr, Fault> {
    let text = text.trim();
    Ok(Lowering::new(text, place).expr(&parsed(
        text,
        place,
        Context::Brackets,
        parser::parse_expr,
    )?))
}

pub fn template(text: &str, place: &Place) -> Result<Attribute, Fault> {
    if !text.contains("${") && !text.contains("%{") {
        return Ok(Attribute { expr: Expr::literal(Kind::text(text), place), reads: Vec::new() });
    }
    let template = parsed(text, place, Context::Lines(None), parser::parse_template)?;
    let mut lowering = Lowering::new(text, place);
    let node = lowering.template(&template, template::Style::Lines);
    Ok(Attribute { expr: Expr { place: place.clone(), node }, reads: lowering.reads })
}

/// The parser bounds its depth but not its time: it backtracks over some broken input, and takes
/// quadratic time over the keys of an object. So it runs on a thread that can be left behind.
fn parsed<'a, T: Send + 'static>(
    text: &'a str,
    file: &Place,
    outermost: Context<'a>,
    parse: fn(&str) -> Result<T, parser::Error>,
) -> Result<T, Fault> {
    let (sender, receiver) = mpsc::channel();
    let repaired = repaired(text, outermost);
    thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || _ = sender.send(parse(&repaired)))
        .map_err(|error| file.fatal(format!("cannot start the parser: {error}")))?;
    match receiver.recv_timeout(Duration::from_secs(PARSE_SECONDS)) {
        // The parser's own display quotes the line, which may hold a secret.
        Ok(parsed) => parsed.map_err(|error| {
            let at = error.location().offset();
            let is_cut = text
                .as_bytes()
                .get(at.saturating_sub(2)..=at)
                .is_some_and(|it| it.contains(&b'\n'));
            let (at, message) = match error.message() {
                it if is_cut && it.contains("escape") => {
                    (at.saturating_sub(2), "the string has no end")
                }
                message => (at, message),
            };
            Lines::new(text, file)
                .at(at)
                .fault(format!("bad syntax: {}", message.replace('\n', "\\n")))
        }),
        Err(_) => Err(file.fatal(format!(
            "it could not be parsed in {PARSE_SECONDS} seconds; check it with `terraform validate`"
        ))),
    }
}

struct Lowering<'a> {
    text: &'a str,
    lines: Lines<'a>,
    reads: Vec<String>,
}

impl<'a> Lowering<'a> {
    fn new(text: &'a str, file: &'a Place) -> Lowering<'a> {
        Lowering { text, lines: Lines::new(text, file), reads: Vec::new() }
    }

    fn place(&self, of: &impl Span) -> Place {
        self.lines.at(of.span().map_or(0, |span| span.start))
    }

    fn source(&self, of: &impl Span) -> &'a str {
        of.span().and_then(|span| self.text.get(span)).unwrap_or_default()
    }

    fn body(&mut self, body: &Body, into: &mut Block) {
        for structure in body {
            match structure {
                Structure::Attribute(attribute) => {
                    let expr = self.expr(&attribute.value);
                    let lowered = Attribute { expr, reads: std::mem::take(&mut self.reads) };
                    into.attributes.insert(attribute.key.as_str().to_owned(), Rc::new(lowered));
                }
                Structure::Block(block) => {
                    let labels = block.labels.iter().map(|label| label.as_str().to_owned());
                    let mut inner = Block::new(&block.ident, labels.collect(), &self.place(block));
                    self.body(&block.body, &mut inner);
                    into.blocks.push(Rc::new(inner));
                }
            }
        }
    }

    fn expr(&mut self, expression: &Expression) -> Expr {
        let place = self.place(expression);
        let literal = |kind: Kind| Node::Literal(kind.at(&place));
        let node = match expression {
            Expression::Null(_) => literal(Kind::Null),
            Expression::Bool(flag) => literal(Kind::Bool(*flag.value())),
            Expression::Number(number) => literal(number.as_f64().map_or(Kind::Null, Kind::Number)),
            Expression::String(text) => literal(Kind::text(text.value())),
            Expression::StringTemplate(parts) => self.template(parts, template::Style::Quoted),
            Expression::HeredocTemplate(heredoc) => {
                let flush = self.source(expression).starts_with("<<-");
                let style = if flush { template::Style::Flush } else { template::Style::Lines };
                self.template(&heredoc.template, style)
            }
            Expression::Array(items) => Node::Tuple(items.iter().map(|i| self.expr(i)).collect()),
            Expression::Object(items) => Node::Object(
                items.iter().map(|(key, value)| self.object_item(key, value.expr())).collect(),
            ),
            Expression::Parenthesis(inner) => return self.expr(inner.inner()),
            Expression::Variable(name) => Node::Reference(name.as_str().to_owned(), Vec::new()),
            Expression::Traversal(traversal) => self.traversal(traversal),
            Expression::Conditional(choice) => {
                let parts = [&choice.cond_expr, &choice.true_expr, &choice.false_expr];
                Node::Conditional(Box::new(parts.map(|part| self.expr(part))))
            }
            Expression::FuncCall(call) => {
                let path = call.name.namespace.iter().chain([&call.name.name]);
                Node::Call {
                    name: path.map(|part| part.as_str()).collect::<Vec<_>>().join("::"),
                    arguments: call.args.iter().map(|argument| self.expr(argument)).collect(),
                    spread_last: call.args.expand_final(),
                }
            }
            Expression::UnaryOp(unary) => match (*unary.operator.value(), self.expr(&unary.expr)) {
                (UnaryOperator::Not, operand) => Node::Not(Box::new(operand)),
                (UnaryOperator::Neg, operand) => {
                    let zero = Expr::literal(Kind::Number(0.0), &place);
                    Node::Binary(BinaryOperator::Minus, Box::new([zero, operand]))
                }
            },
            Expression::BinaryOp(binary) => {
                let sides = [&binary.lhs_expr, &binary.rhs_expr].map(|side| self.expr(side));
                // The parser gives no span to the inner operations of a chain.
                let place = sides[0].place.clone();
                return Expr {
                    place,
                    node: Node::Binary(*binary.operator.value(), Box::new(sides)),
                };
            }
            Expression::ForExpr(each) => Node::For(Box::new(For {
                each: Loop {
                    key: each.intro.key_var.as_ref().map(|name| name.as_str().to_owned()),
                    member: each.intro.value_var.as_str().to_owned(),
                    over: self.expr(&each.intro.collection_expr),
                },
                key: each.key_expr.as_ref().map(|key| self.expr(key)),
                value: self.expr(&each.value_expr),
                grouped: each.grouping,
                condition: each.cond.as_ref().map(|condition| self.expr(&condition.expr)),
            })),
        };
        Expr { place, node }
    }

    fn object_item(&mut self, key: &expr::ObjectKey, value: &Expression) -> (Expr, Expr) {
        let value = self.expr(value);
        let key = match key {
            expr::ObjectKey::Ident(name) => Expr::literal(Kind::text(name.as_str()), &value.place),
            expr::ObjectKey::Expression(Expression::Null(_)) => {
                Expr::literal(Kind::text("null"), &value.place)
            }
            expr::ObjectKey::Expression(key) => self.expr(key),
        };
        (key, value)
    }

    fn traversal(&mut self, traversal: &expr::Traversal) -> Node {
        let mut steps = Vec::new();
        let mut operators = traversal.operators.iter().map(|operator| operator.value());
        while let Some(operator) = operators.next() {
            steps.push(match operator {
                TraversalOperator::GetAttr(name) => Step::Attribute(name.as_str().to_owned()),
                TraversalOperator::Index(index) => Step::Index(self.expr(index)),
                TraversalOperator::LegacyIndex(index) => {
                    let index = Kind::Number(*index.value() as f64);
                    Step::Index(Expr::literal(index, &self.place(&traversal.expr)))
                }
                TraversalOperator::FullSplat(_) => Step::Splat(operators.len()),
                TraversalOperator::AttrSplat(_) => {
                    use TraversalOperator::{GetAttr, LegacyIndex};
                    let dotted = |next: &_| matches!(next, &GetAttr(_) | &LegacyIndex(_));
                    Step::Splat(operators.clone().take_while(|next| dotted(*next)).count())
                }
            });
        }
        let Expression::Variable(root) = &traversal.expr else {
            return Node::Walk(Box::new(self.expr(&traversal.expr)), steps);
        };
        if let ("var" | "local", Some(Step::Attribute(name))) = (root.as_str(), steps.first()) {
            self.reads.push(format!("{}.{name}", root.as_str()));
        }
        Node::Reference(root.as_str().to_owned(), steps)
    }
}
