"""PHP: every variable is local to its function, unless `global`, `static` or `use` brings it in."""

import re
from collections.abc import Mapping
from itertools import pairwise

import tree_sitter_php

from peft_struct.analysis.comments import SLASHES_AND_TAGS, block_comment
from peft_struct.analysis.forms import branches, exceptions, loops, variables
from peft_struct.analysis.forms.branches import Arm
from peft_struct.analysis.grammar import BARE, Grammar, Wrapper
from peft_struct.analysis.mends import php as mends
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import Definer, Rules, Steps, by_kind, words
from peft_struct.analysis.scopes import UNKNOWN, Occurrence, Role, ScopeKind, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.variable_types import written_in
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

_TAG = re.compile(rb"<\?(?:php|=|\s)", re.IGNORECASE)
_UNTAGGED = ((b"<?php\n", b""), (b"<?php class W {\n", b"\n}"))


def _wrappers(source: bytes) -> tuple[Wrapper, ...]:
    # Text before the first tag is HTML to the grammar, so untagged code would parse without an error.
    if not _TAG.search(source):
        return _UNTAGGED
    return (BARE,) if source.lstrip().startswith((b"<", b"#!")) else (*_UNTAGGED, BARE)


GRAMMAR = Grammar(
    tree_sitter_php.language_php,
    extensions=(".php", ".phtml"),
    documentation=block_comment(*SLASHES_AND_TAGS),
    needs_lines=False,
    identifiers=frozenset({"name", "variable_name"}),
    wrappers=_wrappers,
    repairs=(mends.repairs,),
)


_SUPERGLOBALS = words("$GLOBALS $_COOKIE $_ENV $_FILES $_GET $_POST $_REQUEST $_SERVER $_SESSION")
# The library functions that are commonly called for what they store in an argument: its position and name.
_OUTPUTS = by_kind(
    {
        "exec": (1, "output"),
        "openssl_sign": (1, "signature"),
        "parse_str": (1, "result"),
        "preg_match preg_match_all": (2, "matches"),
        "proc_open": (2, "pipes"),
        "similar_text": (2, "percent"),
        "str_ireplace str_replace": (3, "count"),
        "preg_replace preg_replace_callback": (4, "count"),
    }
)
_AROUND_EXIT = words(
    "expression_statement binary_expression conditional_expression parenthesized_expression "
    "match_conditional_expression match_default_expression"
)
_LINKS = words("member_access_expression subscript_expression")


def _locate(w: Walker, occurrence: Occurrence) -> None:
    scope, name = w.scope, occurrence.name
    if name in _SUPERGLOBALS:
        occurrence.variable = w.root.declare(name)
    elif scope is scope.host:
        occurrence.variable = scope.declare(name)
    elif occurrence.role is Role.USE:
        # An arrow function reads the variables around it, but assigns only to copies.
        scope.host.declare(name)
    else:
        source = occurrence.value.node
        occurrence.variable = scope.declare(name, w.tree.ends[source or occurrence.leaf])


def _variable(w: Walker, leaf: int) -> None:
    is_static_property = w.tree.kinds[w.tree.parents[leaf]] == "scoped_property_access_expression"
    if not (is_static_property and w.tree.fields[leaf] == "name"):
        w.use(leaf)


def _dynamic_variable(w: Walker, node: int) -> Steps | None:
    """`"${a}"` is `$a`. Any other names a variable that is known only at run time."""
    name = w.tree.find(node, "name")
    if name is None or w.tree.kinds[w.tree.parents[node]] not in ("encapsed_string", "heredoc_body"):
        return w.tree.children(node)
    w.use(name, "$" + w.tree.text(name))
    return None


def _global(w: Walker, node: int) -> None:
    for leaf in w.tree.parts(node):
        if w.tree.kinds[leaf] == "variable_name":
            w.scope.expose(w.tree.text(leaf), w.root.declare(w.tree.text(leaf)), w.tree.starts[leaf])
            w.assign(leaf, role=Role.MENTION)


def _static(w: Walker, node: int) -> Steps:
    return variables.store(
        w, w.tree.child(node, "name"), w.tree.child(node, "value"), variables.declare_static
    )


def _unset(w: Walker, node: int) -> Steps:
    for part in w.tree.parts(node):
        if w.tree.kinds[part] == "variable_name":
            w.assign(part, role=Role.UNDEFINE)
        else:
            yield part


def _list(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    tree = w.tree
    children = tree.children(node)
    if tree.find(node, "=>") is None:
        has_holes = any(
            tree.kinds[before] in ("(", "[", ",") and tree.kinds[after] == ","
            for before, after in pairwise(children)
        )
        by_position = not has_holes and all(
            tree.find(item.node, "=>", "variadic_unpacking") is None for item in value.items
        )
        yield variables.unpack(w, node, value if by_position else value.element(), define)
        return
    for child, after in pairwise(children):
        yield child if tree.kinds[after] == "=>" else w.bind(child, value.element(), define)


def _assignment(w: Walker, node: int) -> Steps:
    """Where `$a[] = $v` is the first to be heard of `$a`, such assignments are what define it."""
    tree = w.tree
    array = left = tree.child(node, "left")
    while tree.kind(array) == "subscript_expression":
        array = tree.parts(array)[0] if tree.parts(array) else None
    name = tree.text(array) if array and array != left and tree.kinds[array] == "variable_name" else None
    if name and name not in w.scope.names and name not in _SUPERGLOBALS and w.scope is w.scope.host:
        w.notes[w.scope, name] = "created by an element"
    if array and (w.scope, name) in w.notes:
        yield left
        value = yield from w.reading(tree.child(node, "right"))
        w.assign(array, value.typed("array"), Role.MAY_DEFINE)
    else:
        yield variables.assignment(w, node)


def _parameter(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    tree = w.tree
    written = "array" if tree.kinds[node] == "variadic_parameter" else tree.spelling(tree.child(node, "type"))
    # Attributes and defaults may hold closures, and a promoted property may have hooks.
    others = tree.parts(node, "attributes", "default_value") + tree.find_all(node, "property_hook_list")
    return variables.bind(w, tree.child(node, "name"), value.typed(written), define), others


def _function(w: Walker, node: int) -> Steps:
    tree = w.tree
    captures = tree.parts(tree.find(node, "anonymous_function_use_clause"))
    copied = [leaf for leaf in captures if tree.kinds[leaf] == "variable_name"]
    shared = [leaf for capture in captures if (leaf := tree.find(capture, "variable_name")) is not None]
    outer = w.scope.host
    yield tree.parts(node, "attributes"), copied
    with w.function(node, opaque=True):
        yield tree.child(node, "parameters")
        for leaf in copied:
            w.assign(leaf)
        for leaf in shared:
            w.scope.expose(tree.text(leaf), outer.declare(tree.text(leaf)))
            w.assign(leaf, role=Role.MENTION)
        yield tree.child(node, "body")


def _arrow_function(w: Walker, node: int) -> Steps:
    with w.function(node, ScopeKind.BLOCK) as function:
        function.captures_values = True
        yield w.tree.parts(node, "parameters", "body")


def _output_argument(tree: SyntaxTree, function: str, arguments: list[int]) -> int | None:
    if function not in _OUTPUTS:
        return None
    position, name = _OUTPUTS[function]
    labels = [tree.spelling(tree.child(argument, "name")) for argument in arguments]
    if name in labels:
        return arguments[labels.index(name)]
    return arguments[position] if labels[position : position + 1] == [""] else None


def _call(w: Walker, node: int) -> Steps:
    tree = w.tree
    callee = tree.child(node, "function")
    name = tree.spelling(callee).lstrip("\\").lower() if tree.kind(callee).endswith("name") else ""
    arguments = tree.parts(tree.child(node, "arguments"))
    passed = _output_argument(tree, name, arguments)
    output = tree.find(passed, "variable_name")
    if output is None:
        yield variables.call(w, node)
    else:
        value = yield from w.reading([argument for argument in arguments if argument != passed])
        w.assign(output, value, Role.MAY_DEFINE if name == "exec" else Role.DEFINE)
    # `exit(...)` only makes a closure.
    if name in ("die", "exit") and tree.find(tree.child(node, "arguments"), "variadic_placeholder") is None:
        w.flow.jump(w.flow.exit)


def _constant(w: Walker, leaf: int) -> None:
    """The grammar reads `exit` and `die`, without parentheses, as constants."""
    tree = w.tree
    if tree.kinds[tree.parents[leaf]] in _AROUND_EXIT and tree.text(leaf).lower() in ("die", "exit"):
        w.flow.jump(w.flow.exit)


def _class_constant(w: Walker, node: int) -> Steps:
    """The grammar reads all that is between the braces of `A::{$name}` as one name."""
    tree = w.tree
    yield tree.parts(node)[:1]
    if tree.find(node, "{") is not None and "$" in (name := tree.text(tree.parts(node)[-1])):
        if name[1:].isidentifier():
            w.use(tree.parts(node)[-1])
        else:
            tree.partial = True


def _method_call(w: Walker, node: int) -> Steps:
    """A `?->` on null skips the rest of its whole chain, with the arguments of the calls in it."""
    tree, parts = w.tree, w.tree.parts(node)
    yield parts[:1]
    link = node
    if tree.kinds[node] == "member_call_expression" and parts:
        link = parts[0]
        while tree.kinds[link] in _LINKS and tree.parts(link):
            link = tree.parts(link)[0]
    if tree.kinds[link].startswith("nullsafe") or link in w.notes:
        w.notes[node] = "may be skipped"
        yield branches.optional(w, node, parts[1:])
    else:
        yield parts[1:]
    w.flow.call()


def _foreach(w: Walker, node: int) -> Steps:
    tree = w.tree
    parts = tree.parts(node)
    items = yield from w.reading(parts[:1])
    targets = [variables.bind(w, target, items, Walker.assign) for target in parts[1:2]]
    yield loops.each(w, node, targets, branches.statements(w, parts[2:]))


def _leave(w: Walker, node: int) -> None:
    """`break 2` and `continue 2`. To either, a switch is a loop."""
    count = w.tree.spelling(w.tree.find(node, "integer"))
    levels = int(count) if count.isdecimal() and len(count) < 9 else 1
    breakables = w.flow.breakables
    if 0 < levels <= len(breakables):
        target = breakables[-levels]
        continues = w.tree.kinds[node] == "continue_statement" and target.restart is not None
        w.flow.jump(target.again if continues else target.after)


def _switch(w: Walker, node: int) -> Steps:
    tree = w.tree
    is_match = tree.kinds[node] == "match_expression"
    arms = [
        Arm(
            case,
            tree.child(case, "return_expression")
            if is_match
            else branches.statements(w, tree.parts(case, None)),
            tree.parts(case, "value", "conditional_expressions"),
            default=tree.find(case, "default") is not None,
            falls=not is_match,
        )
        for case in tree.parts(tree.child(node, "body"))
    ]
    return tree.child(node, "condition"), branches.switch(
        w, node, arms, breakable=not is_match, exhaustive=is_match
    )


def _catch(w: Walker, node: int) -> Steps:
    return _parameter(w, node, UNKNOWN, Walker.assign), w.tree.child(node, "body")


def _constructed(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    return tree.spelling(tree.find(node, "name", "qualified_name", "relative_name")) or None


RULES = Rules(
    names=words("variable_name"),
    doubtful=lambda tree, leaf: False,
    locate=_locate,
    blank="$this",
    containers=words(
        "program compound_statement colon_block else_clause finally_clause named_label_statement "
        "php_tag php_end_tag text text_interpolation"
    ),
    logic=words("binary_expression unary_op_expression"),
    tuples=words("array_creation_expression"),
    handlers=by_kind(
        {
            "property_element": lambda w, node: w.tree.parts(node, "default_value"),
            "variable_name": _variable,
            "name": _constant,
            "dynamic_variable_name": _dynamic_variable,
            "assignment_expression": _assignment,
            "augmented_assignment_expression reference_assignment_expression": (variables.assignment),
            "update_expression": variables.update,
            "global_declaration": _global,
            "static_variable_declaration": _static,
            "unset_statement": _unset,
            "function_call_expression": _call,
            "scoped_call_expression object_creation_expression yield_expression": variables.call,
            "member_call_expression nullsafe_member_call_expression": _method_call,
            "class_constant_access_expression": _class_constant,
            "function_definition method_declaration anonymous_function property_hook": _function,
            "arrow_function": _arrow_function,
            "formal_parameters": variables.parameters,
            "if_statement": branches.if_statement,
            "conditional_expression": branches.ternary,
            "binary_expression": branches.binary,
            "switch_statement match_expression": _switch,
            "while_statement": loops.while_statement,
            "do_statement": loops.do_statement,
            "for_statement": loops.for_statement,
            "foreach_statement": _foreach,
            "named_label_statement": loops.labelled,
            "goto_statement": loops.goto,
            "break_statement continue_statement": _leave,
            "return_statement exit_statement": loops.return_statement,
            "throw_expression": exceptions.throw,
            "try_statement": exceptions.try_statement(),
            "catch_clause": _catch,
        }
    ),
    targets=by_kind(
        {
            "list_literal": _list,
            "pair by_ref": variables.through(),
            "simple_parameter variadic_parameter property_promotion_parameter": _parameter,
        }
    ),
    literals=by_kind(
        {
            "integer": "int",
            "float": "float",
            "string encapsed_string heredoc nowdoc": "string",
            "boolean": "bool",
            "null": "null",
            "array_creation_expression": "array",
            "anonymous_function arrow_function": "Closure",
            "cast_expression": written_in("type"),
            "object_creation_expression": _constructed,
        }
    ),
)

OUTLINE = Outline(
    words("function_definition method_declaration"),
    unnamed=words("anonymous_function"),
    directives=("phpcs",),
)
NAMING = Naming(
    renamable=words("variable_name"),
    replaceable=words("variable_name"),
    irreplaceable_under=words("anonymous_function_use_clause"),
    sigil="$",
)
VOCABULARY = Vocabulary(
    keywords=words(
        """__halt_compiler abstract and array as break callable case catch class clone const continue
        declare default die do echo else elseif empty enddeclare endfor endforeach endif endswitch endwhile
        eval exit extends final finally fn for foreach function global goto if implements include
        include_once instanceof insteadof interface isset list match namespace new or print private
        protected public readonly require require_once return static switch throw trait try unset use var
        while xor yield"""
    ),
    literals=grouped(
        {
            "bool": "boolean",
            "string": "encapsed_string heredoc nowdoc shell_command_expression",
            "text": "text",
        }
    ),
    literal_text=words("heredoc_start nowdoc_body nowdoc_string"),
    markup=words("text_interpolation"),
    open_ended=words("text text_interpolation"),
    bracketing=words("member_call_expression"),
    value_names=words("variable_name"),
    units=grouped(
        {
            "lambda": "anonymous_function",
            "param": "simple_parameter",
            "block": "colon_block",
            "CALL": """function_call_expression member_call_expression nullsafe_member_call_expression
            scoped_call_expression""",
            "FIELD": "nullsafe_member_access_expression scoped_property_access_expression",
            "unary": "unary_op_expression",
        }
    ),
    wrappers=words("array_element_initializer visibility_modifier static_modifier"),
    implied=words("fn"),
)
