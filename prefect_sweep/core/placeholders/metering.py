"""Rewrites a template's tree so that all its work goes through filters, which can count it.

Jinja compiles loops, operators, comparisons and slices straight to Python, with no hook on the way.
`sandbox.py` defines the filters that replace them.
"""

from collections import Counter
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from prefect_sweep.core.placeholders.budget import CHARACTERS_PER_STEP
from prefect_sweep.core.placeholders.operators import OPERATORS
from prefect_sweep.core.values import looks_numeric

# No template can spell these names after a `|`.
SPEND = "to spend"
COMPUTE = "to compute"
COMPARE = "to compare"
CONCATENATE = "to concatenate"
SLICE = "to slice"


def rewrite(tree: nodes.Template) -> None:
    """Changes the tree in place, so that rendering it pays for its work."""
    _Metering(tree).visit(tree)


def _filtered(node: nodes.Node, name: str, *arguments: nodes.Expr) -> nodes.Filter:
    """Returns the node for `node | name(*arguments)`."""
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


def _steps(*parts: nodes.Node) -> nodes.Const:
    """Returns the steps of evaluating these nodes once, apart from the sizes of their values."""
    steps = 1
    for part in parts:
        for node in (part, *part.find_all(nodes.Node)):
            text = node.data if isinstance(node, nodes.TemplateData) else ""
            steps += 1 + len(text) // CHARACTERS_PER_STEP
            if isinstance(node, nodes.Output):
                steps += len(node.nodes)  # for setting values aside
    return nodes.Const(steps)


class _Metering(NodeTransformer):
    """Replaces operators and slices by filters, and adds payments to loops and comparisons."""

    def __init__(self, tree: nodes.Template) -> None:
        self._literal_names: set[str] = set()
        self._note_literal_names(tree)

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if isinstance(node, nodes.BinExpr) and node.operator in OPERATORS:
            means_text = nodes.Const(self._means_text(node))
            left, right = self.visit(node.left), self.visit(node.right)
            return _filtered(left, COMPUTE, right, nodes.Const(node.operator), means_text)
        super().generic_visit(node)
        if isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block):
            _pay_for_each_round(node)
        if isinstance(node, nodes.Call | nodes.Filter | nodes.Test) and node.dyn_args:
            node.dyn_args = _filtered(node.dyn_args, "list")
        if isinstance(node, nodes.Compare | nodes.Operand):
            node.expr = _filtered(node.expr, COMPARE)
        if isinstance(node, nodes.Pair):
            node.key = _filtered(node.key, COMPARE)
        if isinstance(node, nodes.Concat):
            return _filtered(node.nodes[0], CONCATENATE, *node.nodes[1:])
        if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            ends = (node.arg.start, node.arg.stop, node.arg.step)
            return _filtered(node.node, SLICE, *(end or nodes.Const(None) for end in ends))
        return node

    def _means_text(self, node: nodes.BinExpr) -> bool:
        """Whether the template shows that it joins or repeats text on purpose."""
        if node.operator == "+":
            return _is_joined_text(node.left) or _is_joined_text(node.right)
        if node.operator == "*":
            return self._is_literal_text(node.left) or self._is_literal_text(node.right)
        return False

    def _is_literal_text(self, node: nodes.Node) -> bool:
        """Whether it is made of texts in quotes in the template, and of no parameter's value."""
        if isinstance(node, nodes.Const):
            return isinstance(node.value, str)
        if isinstance(node, nodes.Name):
            return node.name in self._literal_names
        if isinstance(node, nodes.CondExpr):
            return all(self._is_literal_text(side) for side in (node.expr1, node.expr2) if side)
        if isinstance(node, nodes.Mul):
            return self._means_text(node)
        if isinstance(node, nodes.Add | nodes.List | nodes.Tuple):
            return all(map(self._is_literal_text, node.iter_child_nodes()))
        if isinstance(node, nodes.Concat):
            return any(map(self._is_literal_text, node.nodes))  # as in `(name ~ " ") * 3`
        return False

    def _note_literal_names(self, tree: nodes.Template) -> None:
        """Finds the variables that are never given anything but literal text."""
        stores = Counter(name.name for name in tree.find_all(nodes.Name) if name.ctx != "load")
        for node in tree.find_all(nodes.Stmt):
            if not isinstance(node, nodes.Assign | nodes.For):
                continue
            source = node.node if isinstance(node, nodes.Assign) else node.iter
            if isinstance(node.target, nodes.Name) and self._is_literal_text(source):
                stores[node.target.name] -= 1
                if not stores[node.target.name]:
                    self._literal_names.add(node.target.name)


def _is_joined_text(node: nodes.Node) -> bool:
    """Whether it is `x | string`, or joins or holds a text in quotes that is not like a number."""
    if isinstance(node, nodes.Const):
        return isinstance(node.value, str) and not looks_numeric(node.value)
    if isinstance(node, nodes.Add):
        return _is_joined_text(node.right) or _is_joined_text(node.left)
    return isinstance(node, nodes.Concat) or (
        isinstance(node, nodes.Filter) and node.name in ("string", "format")
    )


def _pay_for_each_round(node: nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block) -> None:
    """Makes the body of a loop, macro or block begin by paying for one pass through it."""
    repeated: list[nodes.Node] = list(node.body)
    if isinstance(node, nodes.For):
        repeated += node.else_
        if node.test:
            node.test = _filtered(node.test, SPEND, _steps(node.test))
    elif not isinstance(node, nodes.Block):
        repeated += [*node.args, *node.defaults]
    payment = _filtered(nodes.Const(None, lineno=node.lineno), SPEND, _steps(*repeated))
    node.body = [nodes.ExprStmt(payment, lineno=node.lineno), *node.body]
