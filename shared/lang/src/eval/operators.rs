//! Arithmetic, comparison and logic.

use hectare_value::{Bound, Number, NumberError, Type, Value, convert};

use super::Evaluator;
use crate::expr::Operator;
use crate::{Diagnostic, Expr, Span};

type Arithmetic = fn(&Number, &Number) -> Result<Number, NumberError>;

/// An evaluated operand. Its errors start at `errors_from`, and may yet be dropped by `&&` or `||`.
struct Operand {
    value: Value,
    span: Span,
    errors_from: usize,
}

impl Evaluator<'_> {
    pub(super) fn not(&mut self, operand: &Expr) -> Value {
        let mut marks = Default::default();
        let value = self.primitive(operand, &Type::Bool, "Invalid operand", &mut marks);
        truth(value.and_then(|value| value.as_bool()).map(|flag| !flag)).with_marks(marks)
    }

    pub(super) fn negate(&mut self, operand: &Expr) -> Value {
        let mut marks = Default::default();
        match self.primitive(operand, &Type::Number, "Invalid operand", &mut marks) {
            Some(Value::Number(number)) => Value::Number(-&number).with_marks(marks),
            _ => Value::unknown_not_null(Type::Number).with_marks(marks),
        }
    }

    pub(super) fn operations(&mut self, first: &Expr, rest: &[(Operator, Expr)], whole: &Expr) -> Value {
        let mut left = self.operand(first);
        for (operator, right) in rest {
            let right = self.operand(right);
            let result = match operator {
                Operator::And | Operator::Or => self.logic(*operator, &left, &right),
                _ if self.errors.len() > left.errors_from => Ok(Value::unknown(operator.result_type())),
                Operator::Equal | Operator::NotEqual => Ok(self.equality(*operator, &left.value, &right.value)),
                _ => numeric(*operator, &left, &right),
            };
            left.span = left.span.to(right.span);
            left.value = result.unwrap_or_else(|error| {
                self.fail_with(whole, error);
                Value::unknown(operator.result_type())
            });
        }
        left.value
    }

    fn equality(&self, operator: Operator, left: &Value, right: &Value) -> Value {
        let answer = self.cache().try_equals(left, right).map(|equal| equal == (operator == Operator::Equal));
        // Whether a value is null tells nothing of what is inside it.
        let is_shallow =
            (left.is_null() || right.is_null()) && self.scope.is_some_and(|scope| scope.host().is_later_release());
        let marks = if is_shallow { Value::marks } else { Value::deep_marks };
        truth(answer).with_marks(marks(left) | marks(right))
    }

    fn operand(&mut self, expr: &Expr) -> Operand {
        let errors_from = self.errors.len();
        Operand { value: self.value(expr), span: expr.span(), errors_from }
    }

    /// Either operand can settle the result alone; the errors of the other are then dropped.
    fn logic(&mut self, operator: Operator, left: &Operand, right: &Operand) -> Result<Value, Diagnostic> {
        let a = left.converted(&Type::Bool)?;
        let b = right.converted(&Type::Bool)?;
        let decisive = operator == Operator::Or;
        // The peers take null for false until they find that both operands are needed.
        let flag = |value: &Value| value.is_known().then(|| value.as_bool() == Some(true));
        let left_errors = left.errors_from..right.errors_from;
        let right_errors = right.errors_from..self.errors.len();
        let (result, dropped) = match (flag(&a), flag(&b)) {
            (Some(a), _) if a == decisive => (Some(decisive), right_errors),
            (_, Some(b)) if b == decisive => (Some(decisive), left_errors),
            (None, _) => (None, right_errors),
            (_, None) => (None, left_errors),
            _ if a.is_null() || b.is_null() => return Err(null_operand(left, right)),
            _ => (Some(!decisive), 0..0),
        };
        self.errors.drain(dropped);
        Ok(truth(result).with_marks(left.value.marks() | right.value.marks()))
    }
}

impl Operand {
    fn converted(&self, ty: &Type) -> Result<Value, Diagnostic> {
        convert(self.value.unmark().0, ty).map_err(|problem| {
            Diagnostic::error("Invalid operand", format!("This operand is unsuitable: {problem}.")).at(self.span)
        })
    }
}

fn null_operand(left: &Operand, right: &Operand) -> Diagnostic {
    let side = if left.value.is_null() { "left" } else { "right" };
    Diagnostic::error("Operation failed", format!("The {side} operand is null.")).at(left.span.to(right.span))
}

impl Operator {
    fn arithmetic(self) -> Option<Arithmetic> {
        match self {
            Operator::Add => Some(Number::checked_add),
            Operator::Subtract => Some(Number::checked_sub),
            Operator::Multiply => Some(Number::checked_mul),
            Operator::Divide => Some(Number::checked_div),
            Operator::Modulo => Some(Number::checked_rem),
            _ => None,
        }
    }

    fn result_type(self) -> Type {
        if self.arithmetic().is_some() { Type::Number } else { Type::Bool }
    }
}

fn numeric(operator: Operator, left: &Operand, right: &Operand) -> Result<Value, Diagnostic> {
    let a = left.converted(&Type::Number)?;
    let b = right.converted(&Type::Number)?;
    if a.is_null() || b.is_null() {
        return Err(null_operand(left, right));
    }
    let result = match (operator.arithmetic(), a.as_number().zip(b.as_number())) {
        (Some(operate), Some((a, b))) => Value::Number(operate(a, b).map_err(|problem| {
            Diagnostic::error("Operation failed", format!("This has no result: {problem}."))
                .at(left.span.to(right.span))
        })?),
        (Some(_), None) => Value::unknown_not_null(Type::Number),
        (None, _) => truth(compare(operator, &a, &b)),
    };
    Ok(result.with_marks(left.value.marks() | right.value.marks()))
}

fn compare(operator: Operator, a: &Value, b: &Value) -> Option<bool> {
    let (low, high) = if matches!(operator, Operator::Less | Operator::LessOrEqual) { (a, b) } else { (b, a) };
    let or_equal = matches!(operator, Operator::LessOrEqual | Operator::GreaterOrEqual);
    if let Some((low, high)) = low.as_number().zip(high.as_number()) {
        return Some(if or_equal { low <= high } else { low < high });
    }
    // Like the peers, decide only when the ranges do not even touch.
    let is_below =
        |max: Option<Bound>, min: Option<Bound>| max.zip(min).is_some_and(|(max, min)| max.number < min.number);
    let low = low.range();
    let high = high.range();
    if is_below(low.max, high.min) { Some(true) } else { is_below(high.max, low.min).then_some(false) }
}

pub(super) fn truth(answer: Option<bool>) -> Value {
    answer.map_or_else(|| Value::unknown_not_null(Type::Bool), Value::Bool)
}
