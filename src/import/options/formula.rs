//! The names of dimensions that are arithmetic on others, as exporters write them: `past + new`, `floor(h/2 - 1/2) + 1`.
//!
//! `/` is exact, as in SymPy, and a result that is not whole is rounded down.

use crate::size::Size;

/// Longer names are no formulas. That also bounds the depth of one.
const MAX_LENGTH: usize = 256;

/// Limits on each step's result, which keep the arithmetic exact and quick.
const MAX_MAGNITUDE: u64 = 1 << 48;
const MAX_ATOMS: usize = 48;

/// A formula, as its steps in postfix order. It has at least one name and one operation.
#[derive(Clone, Debug)]
pub(super) struct Formula(Vec<Step>);

#[derive(Clone, Debug)]
enum Step {
    Number(i64),
    Name(String),
    Floor,
    Ceiling,
    Binary(Binary),
}

#[derive(Clone, Copy, Debug)]
enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Quotient,
    Remainder,
    Min,
    Max,
}

impl Formula {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parser = Parser { rest: Some(text).filter(|text| text.len() <= MAX_LENGTH)?, steps: Vec::new() };
        parser.sum()?;
        let formula = Self(parser.steps);
        (parser.rest.trim().is_empty() && formula.0.len() > 1 && formula.names().count() > 0).then_some(formula)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|step| if let Step::Name(name) = step { Some(name.as_str()) } else { None })
    }

    /// Its value, unless a name has none, a divisor may be below 1, or it grows too large.
    pub fn evaluate(&self, value: impl Fn(&str) -> Option<Size>) -> Option<Size> {
        let mut stack: Vec<Fraction> = Vec::new();
        for step in &self.0 {
            let result = match step {
                Step::Number(number) => Fraction(Size::from(*number), 1),
                Step::Name(name) => Fraction(value(name)?, 1),
                Step::Floor => Fraction(stack.pop()?.floor(), 1),
                Step::Ceiling => stack.pop().map(|Fraction(top, bottom)| Fraction(top.div_ceil(bottom), 1))?,
                Step::Binary(operation) => {
                    let right = stack.pop()?;
                    stack.pop()?.combined(*operation, &right)?
                }
            };
            stack.push(Some(result).filter(|Fraction(top, _)| is_modest(top))?);
        }
        Some(stack.pop()?.floor())
    }
}

/// A size over a positive number.
struct Fraction(Size, i64);

impl Fraction {
    fn floor(&self) -> Size {
        self.0.quotient(self.1)
    }

    fn combined(&self, operation: Binary, other: &Self) -> Option<Self> {
        let bottom = self.1.checked_mul(other.1)?;
        let [x, y] = [product(&self.0, &other.1.into())?, product(&other.0, &self.1.into())?];
        Some(match operation {
            Binary::Add => Self(x + y, bottom),
            Binary::Subtract => Self(x - y, bottom),
            Binary::Multiply => Self(product(&self.0, &other.0)?, bottom),
            Binary::Divide | Binary::Quotient | Binary::Remainder if y.least() < 1 => return None,
            Binary::Divide => Self(x, y.number()?),
            Binary::Quotient | Binary::Remainder if y.is_open() && x.least() < 0 => return None,
            Binary::Quotient => Self(x.quotient(y), 1),
            Binary::Remainder => Self(&x - product(&x.quotient(&y), &y)?, bottom),
            Binary::Min => Self(x.min(y), bottom),
            Binary::Max => Self(x.max(y), bottom),
        })
    }
}

fn magnitude(size: &Size) -> u64 {
    size.least().unsigned_abs().max(size.most().unsigned_abs())
}

fn is_modest(size: &Size) -> bool {
    magnitude(size) <= MAX_MAGNITUDE && size.index().atoms() <= MAX_ATOMS
}

fn product(x: &Size, y: &Size) -> Option<Size> {
    (magnitude(x).saturating_mul(magnitude(y)) <= MAX_MAGNITUDE).then(|| x * y).filter(is_modest)
}

struct Parser<'a> {
    rest: &'a str,
    steps: Vec<Step>,
}

impl Parser<'_> {
    fn sum(&mut self) -> Option<()> {
        self.chain(&[("+", Binary::Add), ("-", Binary::Subtract)], Self::term)
    }

    fn term(&mut self) -> Option<()> {
        let signs =
            [("*", Binary::Multiply), ("//", Binary::Quotient), ("/", Binary::Divide), ("%", Binary::Remainder)];
        self.chain(&signs, Self::factor)
    }

    /// Operands with any of `signs` between them, taken from the left.
    fn chain(&mut self, signs: &[(&str, Binary)], operand: fn(&mut Self) -> Option<()>) -> Option<()> {
        operand(self)?;
        while let Some(&(_, operation)) = signs.iter().find(|(sign, _)| self.take(sign).is_some()) {
            operand(self)?;
            self.steps.push(Step::Binary(operation));
        }
        Some(())
    }

    fn factor(&mut self) -> Option<()> {
        if self.take("-").is_some() {
            self.factor()?;
            self.steps.extend([Step::Number(-1), Step::Binary(Binary::Multiply)]);
            return Some(());
        }
        if self.take("(").is_some() {
            self.sum()?;
            return self.take(")");
        }
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(self.rest.len());
        let word;
        (word, self.rest) = self.rest.split_at(end);
        let step = match word.chars().next()? {
            '0'..='9' => Step::Number(word.parse().ok()?),
            _ if self.take("(").is_some() => self.call(word)?,
            _ => Step::Name(word.to_owned()),
        };
        self.steps.push(step);
        Some(())
    }

    /// Reads the arguments of `function`, and gives its own step.
    fn call(&mut self, function: &str) -> Option<Step> {
        let step = match function.to_ascii_lowercase().as_str() {
            "floor" | "floortoint" => Step::Floor,
            "ceil" | "ceiling" | "ceiltoint" => Step::Ceiling,
            "inttruediv" => Step::Binary(Binary::Divide),
            "floordiv" => Step::Binary(Binary::Quotient),
            "mod" | "pythonmod" => Step::Binary(Binary::Remainder),
            "min" => Step::Binary(Binary::Min),
            "max" => Step::Binary(Binary::Max),
            _ => return None,
        };
        self.sum()?;
        if let Step::Binary(_) = step {
            self.take(",")?;
            self.sum()?;
        }
        self.take(")").map(|()| step)
    }

    /// Skips any spaces, and `sign` if that comes next.
    fn take(&mut self, sign: &str) -> Option<()> {
        self.rest = self.rest.trim_start();
        self.rest = self.rest.strip_prefix(sign)?;
        Some(())
    }
}
