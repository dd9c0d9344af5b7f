"""Rust: each `let` makes a new variable, patterns bind, and blocks and loops are expressions."""

import re
from collections.abc import Iterator, Mapping
from itertools import dropwhile, islice, pairwise, takewhile

import tree_sitter_rust

from peft_struct.analysis.comments import DocForm
from peft_struct.analysis.forms import branches, exceptions, loops, spellings, variables
from peft_struct.analysis.forms.branches import Arm
from peft_struct.analysis.grammar import Grammar
from peft_struct.analysis.mends import rust as mends
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import (
    Definer,
    Handler,
    Rules,
    Steps,
    TargetHandler,
    TypeReader,
    by_kind,
    words,
)
from peft_struct.analysis.scopes import END, UNKNOWN, Role, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.variable_types import written_in
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

GRAMMAR = Grammar(
    tree_sitter_rust.language,
    extensions=(".rs",),
    # A fence would begin a test, which `cargo test` compiles and runs.
    documentation=DocForm("", "/// ", "", ((r"([`~])(?=\1\1)", r"\1\\"),)),
    aliases=("rs",),
    needs_lines=False,
    identifiers=words("identifier type_identifier field_identifier shorthand_field_identifier metavariable"),
    atoms=words("raw_string_literal lifetime label"),
    repairs=(mends.repairs,),
    corrections=(mends.corrections,),
)

_ATTRIBUTES = words("attribute_item inner_attribute_item")
_NEVER_RETURN = words("panic unreachable todo unimplemented bail")
_EXITS = re.compile(r"(?:\w+::)*(?:process::(?:exit|abort)|unreachable_unchecked|resume_unwind)")
# The tokens of these are not code that runs where they stand.
_QUOTING = words(
    "cfg concat env option_env stringify include include_str include_bytes macro_rules offset_of"
)
_NUMBER_TYPE = re.compile(r"(?:[iu](?:8|16|32|64|128|size)|f32|f64)\Z")


# Patterns


def _binder(start: int, end: int = END, role: Role = Role.DEFINE) -> Definer:
    """For one pattern, whose variables are seen between these bytes. Its alternatives bind the same ones."""
    bound: dict[str, Variable] = {}

    def define(w: Walker, leaf: int, value: Value) -> None:
        name = w.tree.text(leaf)
        if name[0].isupper():  # by convention a constant, or a variant such as `None`
            w.use(leaf)
        elif name in bound:
            w.introduce(leaf, bound[name], value, role)
        else:
            if name in w.scope.names:  # or each use would have to pass over all later variables of its name
                w.narrow()
            bound[name] = w.declare(leaf, value, role=role, start=start, end=end, fresh=True)

    return define


def _parts_of(*roles: str | None) -> TargetHandler:
    """A pattern whose parts in these fields each get some part of the value."""
    return lambda w, node, value, define: variables.through(*roles)(w, node, value.element(), define)


def _field_pattern(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    tree = w.tree
    yield w.bind(tree.child(node, "pattern") or tree.find(node, "shorthand_field_identifier"), value, define)


def _alternatives(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    binds = [variables.bind(w, part, value, define) for part in w.tree.parts(node)]
    return branches.either(w, node, None, binds[0], binds[1:]) if len(binds) > 1 else binds


def _typed(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    declared = w.tree.spelling(w.tree.child(node, "type"))
    yield w.bind(w.tree.child(node, "pattern"), value.typed(declared), define)


def _let(w: Walker, node: int) -> Steps:
    tree = w.tree
    source, otherwise = tree.child(node, "value"), tree.child(node, "alternative")
    value = yield from w.evaluate(source)
    if otherwise is not None:
        yield branches.optional(w, node, exceptions.diverging(w, otherwise))
    define = _binder(tree.ends[node], role=Role.MENTION if source is None else Role.DEFINE)
    yield _typed(w, node, value, define)


def _let_condition(w: Walker, node: int) -> Steps:
    """Its variables are seen in the rest of the condition and in what that guards, but not after `else`."""
    tree, holder = w.tree, w.tree.parents[node]
    guarded = tree.child(tree.parents[holder] if tree.kinds[holder] == "let_chain" else holder, "consequence")
    value = yield from w.evaluate(tree.child(node, "value"))
    define = _binder(tree.ends[node], END if guarded is None else tree.ends[guarded])
    yield w.bind(tree.child(node, "pattern"), value, define)


# Blocks, branches and loops


def _statements(w: Walker, node: int) -> Steps:
    """Constants and statics hold throughout their block, so they come first."""
    kinds = w.tree.kinds
    parts = [part for part in w.tree.parts(node) if kinds[part] not in _ATTRIBUTES and kinds[part] != "label"]
    return branches.statements(
        w, sorted(parts, key=lambda part: kinds[part] not in ("const_item", "static_item"))
    )


def _labelled(handler: Handler) -> Handler:
    """The same form, in a scope of its own, and with the label that it may have."""

    def handle(w: Walker, node: int) -> Steps:
        flow, label = w.flow, w.tree.spelling(w.tree.find(node, "label"))
        outer = flow.labelled
        if label:
            flow.labelled = outer | {label: (node, flow.new_block())}
        with w.scoped(node):
            yield handler(w, node)
        if label:
            flow.enter(flow.labelled[label][1])
            flow.labelled = outer

    return handle


def _if(w: Walker, node: int) -> Steps:
    if w.tree.kind(w.tree.child(node, "condition")) in ("let_condition", "let_chain"):
        return loops.in_scope(branches.if_statement)(w, node) or ()
    return branches.if_statement(w, node)


def _for(w: Walker, node: int) -> Steps:
    tree = w.tree
    items, body = (yield from w.reading(tree.child(node, "value"))), tree.child(node, "body")
    bind = variables.bind(w, tree.child(node, "pattern"), items, _binder(tree.starts[body or node]))
    yield loops.each(w, node, bind, body)


def _break(w: Walker, node: int) -> Steps:
    yield w.tree.parts(node)
    if w.tree.find(node, "label") is not None:
        loops.break_statement(w, node)
    elif w.flow.breakables:
        w.flow.jump(w.flow.breakables[-1].after)


def _match(w: Walker, node: int) -> Steps:
    """Also `matches!`, which has no keyword and need not match."""
    tree = w.tree
    subject = yield from w.evaluate(tree.child(node, "value"))
    arms = []
    for arm in tree.find_all(tree.child(node, "body"), "match_arm"):
        head = tree.child(arm, "pattern")
        pattern = next(iter(tree.parts(head, None)), None)
        is_name = pattern is not None and tree.kinds[pattern] == "identifier" and tree.text(pattern).islower()
        arms.append(
            Arm(
                arm,
                branches.statements(w, tree.parts(arm, "value")),
                bind=variables.bind(w, pattern, subject, _binder(tree.ends[pattern or arm])),
                guard=tree.child(head, "condition"),
                certain=pattern is None or is_name,
            )
        )
    yield branches.switch(w, node, arms, exhaustive=tree.find(node, "match") is not None, scoped=True)


def _early_return(w: Walker, node: int) -> Steps:
    """What `?` does once its operand is evaluated."""
    return branches.optional(w, node, exceptions.diverging(w, None))


# Functions and items


def _function(w: Walker, node: int) -> Steps:
    """It sees the constants and statics around it, and no local."""
    tree = w.tree
    if tree.kinds[tree.parents[node]] == "block":
        w.shadow(tree.child(node, "name") or node)
    with w.function(node, opaque=True):
        yield tree.child(node, "type_parameters"), tree.child(node, "parameters")
        if (body := tree.child(node, "body")) is not None:
            yield _statements(w, body)


def _parameters(w: Walker, node: int) -> Steps:
    define = _binder(w.tree.starts[node])
    for part in w.tree.parts(node):
        yield w.bind(part, UNKNOWN, define)


def _closure(w: Walker, node: int) -> Steps:
    """Also an `async` block. While it borrows a variable, no other code can assign to that."""
    tree = w.tree
    with w.function(node) as closure:
        closure.captures_values = True
        if tree.find(node, "move") is not None:
            closure.copies = lambda variable: not variable.name[0].isupper()
        yield tree.parts(node, "parameters", "body", None)


def _constant(w: Walker, node: int) -> Steps:
    """A constant, a static or a constant parameter. One of an `impl` or a trait is named only by a path."""
    tree = w.tree
    name = tree.child(node, "name")
    value = (yield from w.evaluate(tree.child(node, "value"))).typed(tree.spelling(tree.child(node, "type")))
    if name is None or tree.kinds[tree.parents[tree.parents[node]]] in ("impl_item", "trait_item"):
        return
    # Each of several `#[cfg]` may declare it.
    known = w.scope.names.get(tree.text(name))
    variable = known or Variable(tree.text(name), w.scope.node, function=0)
    if not known:
        w.scope.expose(variable.name, variable, public=True)
    w.introduce(name, variable, value, Role.MAY_DEFINE if known else Role.DEFINE, hoisted=w.flow.depth > 0)


def _call(w: Walker, node: int) -> Steps:
    yield variables.call(w, node)
    callee = w.tree.child(node, "function")
    if w.tree.kind(callee) == "scoped_identifier" and _EXITS.fullmatch(w.tree.spelling(callee)):
        w.flow.throw()


# Macros


def _macro(w: Walker, node: int) -> Steps:
    """The arguments of a standard macro are expressions. Those of any other are bare tokens."""
    tree = w.tree
    path = tree.child(node, "function") or tree.child(node, "macro")
    name = tree.spelling(tree.child(path, "name") or path)
    arguments = tree.child(node, "arguments")
    if arguments is None and name not in _QUOTING:
        tokens = tree.find(node, "token_tree")
        bound = _second_pattern(tree, tokens) if name.endswith("assert_matches") else set()
        for leaf in _named_in(tree, tokens):
            if tree.text(leaf) not in bound:
                w.use(leaf, doubtful=True)
    for part in tree.parts(arguments):
        is_named = name in mends.FORMATTING and tree.kinds[part] == "assignment_expression"
        yield tree.child(part, "right") if is_named else part
    w.flow.call()
    if name in _NEVER_RETURN:
        w.flow.throw()
    elif name in ("try", "r#try", "ready"):
        yield _early_return(w, node)


def _second_pattern(tree: SyntaxTree, tokens: int | None) -> set[str]:
    """The names in the `P` of `assert_matches!(a, P if g, "message")`."""
    rest = dropwhile(lambda each: tree.kinds[each] != ",", tree.children(tokens) if tokens else ())
    pattern = takewhile(lambda each: tree.kinds[each] not in (",", "if", "=>"), islice(rest, 1, None))
    nodes = (each for part in pattern for each in tree.subtree(part))
    return {tree.text(each) for each in nodes if tree.kinds[each] == "identifier"}


def _may_bind(tree: SyntaxTree, leaves: list[int]) -> set[str]:
    """The names, among a macro's tokens, that look like part of a pattern or like a named argument."""
    names, closing, before = set(), "", ""
    for leaf, following in pairwise(leaves):
        kind, after = tree.kinds[leaf], tree.kinds[following]
        if kind in closing.split():
            closing = ""
        elif kind in ("let", "for") or (kind == "|" and before in ("(", ",", "=", "move")):
            closing = {"let": "= ;", "for": "in {", "|": "|"}[kind]
        elif closing or (after == "=" and before != "."):
            names.add(tree.text(leaf))
        if (
            kind == ")"
            and after in ("=", "=>")
            and not tree.text((group := tree.parents[leaf]) - 1).islower()
        ):
            names.update(map(tree.text, tree.find_all(group, "identifier")))
        before = kind
    return names


def _arms(tree: SyntaxTree, keyword: int) -> Iterator[tuple[list[int], list[int]]]:
    """For a `match` among a macro's tokens, the nodes of each arm's pattern, and of its guard and value."""
    later = (each for each in tree.children(tree.parents[keyword]) if each > keyword)
    body = next((each for each in later if tree.find(each, "=>") is not None), None)
    arm: list[int] = []
    arrow = False
    for token, following in pairwise(tree.children(body)[1:] if body else ()):
        arm.append(token)
        arrow |= tree.kinds[token] == "=>"
        is_block = tree.find(token, "{") is not None and tree.kinds[following] not in ("else", ".", "?")
        if tree.kinds[token] == "," or tree.kinds[following] == "}" or (arrow and is_block):
            if arrow:
                rest = next(each for each in arm if tree.kinds[each] in ("if", "=>"))
                yield [*range(arm[0], rest)], [*range(rest, following)]
            arm, arrow = [], False


def _matched(tree: SyntaxTree, leaves: list[int]) -> tuple[set[int], set[int]]:
    """The nodes in the patterns of each `match` among these tokens, and the leaves that those bind."""
    patterns, bound = set[int](), set[int]()
    for keyword in (leaf for leaf in leaves if tree.kinds[leaf] == "match"):
        for pattern, rest in _arms(tree, keyword):
            names = {
                tree.text(each)
                for each in pattern
                if tree.kinds[each] == "identifier"
                and not tree.text(each)[0].isupper()
                and tree.kinds[each - 1] != "::"
                and tree.kinds[each + 1] not in ("::", "!", ":")
            }
            patterns.update(pattern)
            leaves_of_arm = (each for each in pattern + rest if tree.kinds[each] == "identifier")
            bound.update(each for each in leaves_of_arm if tree.text(each) in names)
    return patterns, bound


def _named_in(tree: SyntaxTree, tokens: int | None) -> Iterator[int]:
    """Each name among a macro's tokens that is no member, path or pattern."""
    leaves = [each for each in tree.subtree(tokens) if not tree.children(each)] if tokens else []
    patterns, matched = _matched(tree, leaves)
    bound = _may_bind(tree, [leaf for leaf in leaves if leaf not in patterns])
    for before, leaf, after in zip(leaves, leaves[1:], leaves[2:], strict=False):
        is_alone = tree.kinds[before] not in (".", "::", "'", "$", "fn") and tree.kinds[after] not in (
            "::",
            "!",
            ":",
        )
        is_bound = leaf in matched or tree.text(leaf) in bound
        if is_alone and tree.kinds[leaf] in ("identifier", "self") and not is_bound:
            yield leaf


def _macro_definition(w: Walker, node: int) -> None:
    """Its rules may name the locals before it, which they read wherever it is called."""
    for rule in w.tree.find_all(node, "macro_rule") if w.flow.depth else ():
        for leaf in _named_in(w.tree, w.tree.child(rule, "right")):
            w.mention(leaf)


def _is_no_variable(tree: SyntaxTree, leaf: int) -> bool:
    return tree.fields[leaf] == "function" or tree.text(leaf)[0].isupper()


def _name(w: Walker, leaf: int) -> None:
    """In a function every local is declared, so any other name is an item. Bare statements differ."""
    w.use(leaf, doubtful=w.flow.depth > 0)


def _number(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    text = tree.text(node)
    suffix = _NUMBER_TYPE.search(text)
    return suffix[0] if suffix and not (text.startswith("0x") and suffix[0][0] == "f") else None


def _quoted(plain: str, **prefixed: str) -> TypeReader:
    """For a literal whose first letter may give it another type."""
    return lambda tree, node, meanings: prefixed.get(tree.text(node)[0], plain) or None


def _constructed(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    """A path may lead to a variant, which is no type."""
    name = tree.child(node, "name")
    return tree.spelling(name) if tree.kind(name) == "type_identifier" else None


RULES = Rules(
    names=words("identifier self shorthand_field_identifier"),
    doubtful=_is_no_variable,
    blank="_",
    static_types=True,
    targets_first=False,
    containers=words("source_file block declaration_list else_clause"),
    logic=words("binary_expression unary_expression let_chain"),
    tuples=words("tuple_expression array_expression"),
    splats=words("remaining_field_pattern range_expression"),
    handlers=by_kind(
        {
            """attribute_item inner_attribute_item use_declaration extern_crate_declaration
            struct_item union_item enum_item type_item associated_type function_signature_item
            scoped_identifier scoped_type_identifier generic_type type_arguments type_parameter function_type
            where_clause visibility_modifier token_tree""": variables.ignore,
            "identifier": _name,
            "macro_definition": _macro_definition,
            "let_declaration": _let,
            "let_condition": _let_condition,
            "const_item static_item const_parameter": _constant,
            "assignment_expression compound_assignment_expr": variables.assignment,
            "call_expression": _call,
            "await_expression": variables.call,
            "macro_invocation": _macro,
            "function_item": _function,
            "closure_expression async_block gen_block": _closure,
            "parameters closure_parameters": _parameters,
            "mod_item impl_item trait_item": loops.in_scope(
                lambda w, node: w.tree.parts(node, "type_parameters", "body")
            ),
            "source_file": spellings.whole_source(
                lambda source: b"r#" in source, lambda name: name.removeprefix("r#"), _statements
            ),
            "declaration_list": _statements,
            "block": _labelled(_statements),
            "if_expression": _if,
            "binary_expression": branches.binary,
            "match_expression": _match,
            "try_expression": lambda w, node: (w.tree.parts(node), _early_return(w, node)),
            "while_expression loop_expression": _labelled(loops.while_statement),
            "for_expression": _labelled(_for),
            "break_expression": _break,
            "continue_expression": loops.continue_statement,
            "return_expression": loops.return_statement,
        }
    ),
    targets=by_kind(
        {
            "tuple_pattern slice_pattern tuple_expression array_expression": variables.unpack,
            "tuple_struct_pattern struct_pattern reference_pattern ref_pattern arguments "
            "field_initializer_list shorthand_field_initializer": _parts_of(None),
            "call_expression struct_expression field_initializer": _parts_of("arguments", "body", "value"),
            "mut_pattern captured_pattern self_parameter": variables.through(),
            "field_pattern": _field_pattern,
            "or_pattern": _alternatives,
            "parameter": _typed,
        }
    ),
    literals=by_kind(
        {
            "integer_literal float_literal": _number,
            "boolean_literal": "bool",
            "char_literal": _quoted("char", b="u8"),
            "string_literal raw_string_literal": _quoted("&str", b="", c="&CStr"),
            "type_cast_expression": written_in("type"),
            "struct_expression": _constructed,
        }
    ),
)


def _attributes(tree: SyntaxTree, node: int) -> list[int]:
    return sorted(takewhile(lambda each: tree.kinds[each] == "attribute_item", tree.earlier_siblings(node)))


def _documentation(tree: SyntaxTree, node: int, comments: str) -> str:
    """`///` is short for `#[doc = "..."]`, and outranks plain comments. `//!` is about the module."""
    lines = [] if comments.startswith("/*!") else comments.splitlines()
    outer = [line for line in lines if line.startswith("///") and not line.startswith("////")]
    for attribute in (tree.find(item, "attribute") for item in _attributes(tree, node)):
        value = tree.child(attribute, "value")
        if value is not None and tree.spelling(tree.find(attribute, "identifier")) == "doc":
            outer.append("/// " + tree.spelling(tree.find(value, "string_content")))
    return "\n".join(outer or (line for line in lines if not line.startswith("//!")))


OUTLINE = Outline(
    words("function_item"),
    owners=("name", "type", "trait"),
    preamble=_attributes,
    documentation=_documentation,
)
_SHORTHAND = words("shorthand_field_initializer")
NAMING = Naming(
    unrenamable_under=_SHORTHAND | {"const_parameter"},
    irreplaceable_under=_SHORTHAND,
    constants=words("identifier"),
)
VOCABULARY = Vocabulary(
    keywords=words(
        """Self as async await break const continue crate dyn else enum extern false fn for if impl in let
        loop match mod move mut pub ref return self static struct super trait true type unsafe use where
        while"""
    ),
    literals=grouped(
        {
            "int": "integer_literal",
            "float": "float_literal",
            "bool": "boolean_literal",
            "char": "char_literal",
        }
    ),
    punctuation=words("=> ->"),
    bracketing=words("type_parameters closure_parameters macro_invocation"),
    names=words("lifetime label"),
    name_holders=words(
        """scoped_identifier scoped_type_identifier attribute token_tree use_declaration use_list
        use_as_clause scoped_use_list use_wildcard macro_invocation"""
    ),
    units=grouped(
        {
            "function": "function_item",
            "lambda": "closure_expression",
            "params": "parameters closure_parameters",
            "param": "self_parameter",
            "block": "match_block",
            "declare": "let_declaration const_item static_item",
            "assign": "compound_assignment_expr",
            "CALL": "macro_invocation",
            "FIELD": "field_expression",
            "index": "index_expression",
            "new": "struct_expression",
            "cast": "type_cast_expression",
            "case": "match_arm",
            "name": "scoped_identifier",
        }
    ),
    wrappers=words("visibility_modifier match_pattern"),
    clauses=words("match_arm"),
    implied=words("fn"),
)
