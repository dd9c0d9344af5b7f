"""C: block scopes, declarators, and `case` labels that may lie anywhere in their switch."""

import re
from bisect import bisect_right
from collections.abc import Mapping

import tree_sitter_c

from peft_struct.analysis.comments import SLASHES_AND_TAGS, block_comment
from peft_struct.analysis.control_flow import Breakable
from peft_struct.analysis.forms import branches, exceptions, loops, variables
from peft_struct.analysis.forms.branches import Arm
from peft_struct.analysis.grammar import Grammar
from peft_struct.analysis.macros import Macro, macros_in
from peft_struct.analysis.mends import c as mends
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import Rules, Step, Steps, by_kind, words
from peft_struct.analysis.scopes import UNKNOWN, Role, ScopeKind, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.variable_types import written_in
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

GRAMMAR = Grammar(
    tree_sitter_c.language,
    extensions=(".c", ".h"),
    documentation=block_comment((r"\\", r"\\\\"), *SLASHES_AND_TAGS, (r"\?(?=\?)", "? ")),
    identifiers=frozenset({"identifier", "type_identifier", "field_identifier", "statement_identifier"}),
    repairs=(mends.linkage, mends.repairs),
    corrections=(mends.old_style, mends.corrections),
)


_NEVER_RETURN = words(
    """abort exit _exit _Exit quick_exit thrd_exit pthread_exit longjmp _longjmp siglongjmp unreachable
    __builtin_unreachable __builtin_trap std::abort std::exit std::_Exit std::quick_exit std::longjmp
    std::terminate std::unreachable std::rethrow_exception"""
)
# These macros take a pointer, then a type and one of its members.
_CONTAINER_OF = words(
    "container_of list_entry list_first_entry list_last_entry hlist_entry CONTAINING_RECORD"
)
_NO_RETURN = re.compile(rb"no_?return")
_DECLARING = words("declaration field_declaration function_definition compound_statement")
_PRIMITIVES = words("void char short int long float double signed unsigned bool _Bool size_t")
_HOLDERS = words("parenthesized_declarator attributed_declarator reference_declarator variadic_declarator")
_PARAMETERS = words("parameter_declaration optional_parameter_declaration variadic_parameter_declaration")
_PREPROCESSOR_BRANCHES = "preproc_if preproc_ifdef preproc_elif preproc_elifdef"


def declarators(tree: SyntaxTree, node: int | None) -> list[int]:
    """The declarators from `node` in to the name, without their parentheses and attributes."""
    chain = []
    while node is not None:
        inner = tree.child(node, "declarator")
        if tree.kinds[node] in _HOLDERS:
            names = (
                part for part in tree.parts(node) if tree.kinds[part].endswith(("declarator", "identifier"))
            )
            inner = next(names, None)
        if tree.kinds[node] not in _HOLDERS or tree.kinds[node] == "reference_declarator":
            chain.append(node)
        node = inner
    return chain


def _type(tree: SyntaxTree, holder: int, declarator: int, leaf: int) -> str:
    """The declaration less its name, as a cast would write it: `const char *`. None is written by `auto`."""
    written = []
    for part in tree.parts(holder):
        if tree.kinds[part] == "type_qualifier":
            written.append(tree.spelling(part))
        elif tree.fields[part] == "type":
            body = tree.child(part, "body")
            end = tree.ends[part] if body is None else tree.starts[body]
            written.append(tree.source[tree.starts[part] : end].decode(errors="replace"))
            if written[-1].endswith(("auto", "auto)", "__auto_type")):
                return ""
    around = tree.source[tree.starts[declarator] : tree.starts[leaf]].rstrip()
    around += tree.source[tree.ends[leaf] : tree.ends[declarator]].lstrip()
    return " ".join(" ".join([*written, around.decode(errors="replace")]).split())


def declaration(w: Walker, node: int, role: Role = Role.DEFINE, given: Value | None = None) -> Steps:
    """`given` is the value that each of its variables gets from elsewhere."""
    tree, kinds = w.tree, w.tree.kinds
    storage: set[str] = set()
    for part in tree.child_lists[node]:
        field = tree.fields[part]
        if field == "declarator":
            yield _declarator(w, node, part, storage, role, given)
        elif kinds[part] == "storage_class_specifier":
            storage.add(tree.text(part))
        elif tree.child_lists[part] and (field == "type" or kinds[part] == "type_qualifier"):
            yield part


def _value_beside(tree: SyntaxTree, declarator: int) -> int | None:
    """In a condition, a field or a parameter of C++, the value is no part of the declarator."""
    after = tree.subtree(declarator).stop
    for node in range(after, min(after + 2, len(tree))):
        if tree.parents[node] == tree.parents[declarator] and tree.fields[node] in ("value", "default_value"):
            return node
    return None


def _declarator(
    w: Walker, holder: int, node: int, storage: set[str], role: Role, given: Value | None
) -> Steps:
    tree, kinds = w.tree, w.tree.kinds
    chain = declarators(tree, node)
    if kinds[node] == "init_declarator":
        source, node, chain = tree.child(node, "value"), node + 1, chain[1:]
    else:
        source = None if kinds[holder] == "parameter_declaration" else _value_beside(tree, node)
    is_function = len(chain) > 1 and kinds[chain[-2]] == "function_declarator"
    if not chain or (is_function and kinds[holder] not in _PARAMETERS):
        return
    if len(chain) > 1:
        yield [tree.child(part, "size") for part in chain]
    value, name = (given or UNKNOWN) if source is None else (yield from w.evaluate(source)), chain[-1]
    if kinds[name] == "structured_binding_declarator":
        yield variables.unpack(w, name, value, Walker.declare)
    elif kinds[name] in ("identifier", "field_identifier"):
        _define(w, name, value.typed(_type(tree, holder, node, name)), source is not None, storage, role)
    elif (leaf := w.variable_leaf(name)) is not None:  # a static member, outside its class
        w.assign(leaf, value)


def _define(w: Walker, leaf: int, value: Value, has_value: bool, storage: set[str], role: Role) -> None:
    name, start = w.tree.text(leaf), w.tree.starts[leaf]
    if "extern" in storage and not has_value:
        variable = (w.root if w.flow.depth else w.scope.host).declare(name, start)
        w.scope.expose(name, variable, start)
        w.introduce(leaf, variable, value, Role.MENTION)
    elif w.flow.depth and not storage.isdisjoint(("static", "thread_local")):
        variables.declare_static(w, leaf, value)
    else:
        # At file scope, `int x;` leaves alone an `int x = 1;` before it.
        repeated = not has_value and w.scope is w.root and name in w.root.names
        w.declare(leaf, value, role=Role.MAY_DEFINE if repeated else role)


def function(w: Walker, node: int, first: Step = None) -> Steps:
    """`first` runs in its scope, before its parameters."""
    tree = w.tree
    declarator, body = tree.child(node, "declarator"), tree.child(node, "body")
    signatures = [part for part in declarators(tree, declarator) if tree.kinds[part] == "function_declarator"]
    is_nested = w.flow.depth and w.scope.kind is not ScopeKind.CLASS
    if is_nested and (not signatures or tree.child(node, "type") is None):
        # A macro such as `for_each(x) { ... }`, misread as a nested function.
        yield loops.each(w, node, declarator, body)
        return
    with w.function(node):
        yield first
        if signatures:
            yield parameters(w, signatures[-1])
            yield tree.find_all(signatures[-1], "trailing_return_type", "noexcept")
        for part in tree.parts(node):
            if tree.kinds[part] == "declaration":
                yield declaration(w, part, Role.MENTION)
            elif tree.kinds[part] in ("field_initializer_list", "try_statement"):
                yield part
        yield statements(w, body) if tree.kind(body) == "compound_statement" else None


def parameters(w: Walker, node: int | None) -> Steps:
    for part in w.tree.parts(w.tree.child(node, "parameters")):
        if w.tree.kinds[part] == "identifier":
            w.declare(part)
        elif w.tree.kinds[part] in _PARAMETERS:
            yield declaration(w, part)


def _typedef(w: Walker, node: int) -> Steps:
    for declarator in w.tree.parts(node, "declarator") if w.flow.depth else ():
        for name in declarators(w.tree, declarator)[-1:]:
            w.shadow(name, w.tree.starts[name])
    return w.tree.parts(node, "type")


def _not_variables(w: Walker) -> set[str]:
    """The names of types and functions. A macro may take a type, and the grammar may take one for a value."""
    if "not variables" not in w.notes:
        tree = w.tree
        types = [leaf for leaf in tree.of_kind("type_identifier") if tree.fields[leaf] != "name"]
        functions = [node + 1 for node in tree.of_kind("function_declarator") if tree.children(node)]
        w.notes["not variables"] = _PRIMITIVES.union(map(tree.text, types + functions))
    return w.notes["not variables"]


def _identifier(w: Walker, leaf: int) -> None:
    if w.tree.fields[leaf] != "name":
        name = w.tree.text(leaf)
        w.use(leaf, name, doubtful=name in _not_variables(w))


def _type_name(w: Walker, leaf: int) -> None:
    """In `(a) - b` and `array<int, n>`, the grammar cannot know that the name is a variable's."""
    if w.tree.fields[leaf] != "name":
        variables.if_declared(w, leaf)


def _may_be_no_variable(tree: SyntaxTree, leaf: int) -> bool:
    """`f` in `f(x)`, `T` in `(T) -x` and `va_arg(list, T)`, and the label in `&&done`."""
    parent = tree.parents[leaf]
    kind = tree.kinds[parent]
    if kind == "parenthesized_expression":
        return leaf + 2 < len(tree) and tree.kinds[leaf + 2] in ("*", "&", "-", "+", "argument_list")
    if kind == "argument_list":
        return tree.kinds[leaf - 1] == "," and tree.source.endswith(b"va_arg", 0, tree.starts[parent])
    return tree.fields[leaf] == "function" or (kind == "pointer_expression" and _is_label(tree, leaf))


def _is_label(tree: SyntaxTree, leaf: int) -> bool:
    return tree.kinds[leaf - 1] == "&" and tree.kinds[leaf - 3] == "&" and tree.fields[leaf - 2] == "argument"


def unevaluated(w: Walker, node: int) -> Steps | None:
    """`sizeof x` and its like name a variable and do not read it, but for the length of an array type."""
    tree = w.tree
    inner = tree.subtree(node)
    if any(tree.fields[each] == "size" or tree.kinds[each] == "compound_statement" for each in inner):
        return tree.children(node)
    for leaf in inner:
        if tree.kinds[leaf] in ("identifier", "type_identifier") and tree.fields[leaf] != "name":
            w.mention(leaf)
    return None


def statements(w: Walker, node: int | None) -> Steps:
    """A run of statements, in which a call with no semicolon is a macro that loops over the next one."""
    tree = w.tree
    parts = iter(tree.parts(node, None))
    for part in parts:
        yield w.statement(part)
        if tree.partial and _is_loop_macro(tree, part) and (body := next(parts, None)) is not None:
            yield loops.each(w, part, None, branches.statements(w, [body]))


def _is_loop_macro(tree: SyntaxTree, node: int) -> bool:
    if tree.kinds[node] != "expression_statement" or tree.find(node, ";") is not None:
        return False
    callee = tree.child(tree.find(node, "call_expression"), "function")
    return (
        "each" in tree.spelling(callee).lower()
        or tree.source[tree.ends[node] : tree.ends[node] + 80].lstrip()[:1] == b"{"
    )


def _switch(w: Walker, node: int) -> Steps:
    flow = w.flow
    yield w.tree.child(node, "condition")
    body = w.tree.child(node, "body")
    with w.scoped(node):
        dispatch, after = flow.block, flow.new_block()
        dispatch.construct = node
        flow.dispatches.append(dispatch)
        flow.breakables.append(Breakable(after, flow.breakables[-1].again if flow.breakables else None))
        flow.start(flow.new_block())
        yield statements(w, body)
        flow.breakables.pop()
        flow.dispatches.pop()
    if dispatch not in w.notes:
        flow.link(after, dispatch)
    flow.enter(after)


def _case(w: Walker, node: int) -> Steps:
    flow = w.flow
    label = flow.enter(flow.new_block())
    value = w.tree.child(node, "value")
    if flow.dispatches:
        flow.link(label, flow.dispatches[-1])
        if value is None:
            w.notes[flow.dispatches[-1]] = "has a default"
    yield value
    yield statements(w, node)


def _preprocessor_branch(w: Walker, node: int) -> Steps:
    return branches.either(w, node, None, statements(w, node), w.tree.child(node, "alternative"))


def _never_return(w: Walker) -> frozenset[str]:
    """The standard library's functions, and those that this source declares so."""
    if "never return" not in w.notes:
        tree, names = w.tree, set[str]()
        for mark in _NO_RETURN.finditer(tree.source.lower()):
            node = max(0, bisect_right(tree.starts, mark.start()) - 1)
            if mark.end() > tree.ends[node] or tree.children(node):
                continue
            while node > 0 and tree.kinds[node] not in _DECLARING:
                node = tree.parents[node]
            chain = declarators(tree, tree.child(node, "declarator"))
            names.update(
                tree.text(leaf)
                for leaf in chain[-1:]
                if not tree.starts[leaf] <= mark.start() < tree.ends[leaf]
            )
        w.notes["never return"] = _NEVER_RETURN | names
    return w.notes["never return"]


def call(w: Walker, node: int) -> Steps:
    tree = w.tree
    is_named = tree.children(node) and tree.kinds[node + 1].endswith("identifier")
    name = tree.text(node + 1) if is_named else ""
    if macro := _macros(w).get(name):
        return _macro(w, node, macro, tree.parts(tree.child(node, "arguments")))
    if name in _CONTAINER_OF:
        return tree.parts(tree.child(node, "arguments"))[:1]
    return (
        exceptions.diverging(w, variables.call(w, node))
        if name in _never_return(w)
        else variables.call(w, node)
    )


def _macros(w: Walker) -> dict[str, Macro]:
    if "macros" not in w.notes:
        w.notes["macros"] = macros_in(w.tree)
    return w.notes["macros"]


def _macro(w: Walker, node: int, macro: Macro, arguments: list[int]) -> Steps:
    """The call of one that this source defines."""
    flow = w.flow
    if macro.is_case and flow.dispatches:
        flow.link(flow.enter(flow.new_block()), flow.dispatches[-1])
    value = yield from w.reading([each for place, each in enumerate(arguments) if place not in macro.jumps])
    flow.call()
    for place, argument in enumerate(arguments):
        if place in macro.assigned and (leaf := w.variable_leaf(w.unwrap(argument))) is not None:
            w.assign(leaf, value, Role.DEFINE if macro.is_certain else Role.MAY_DEFINE)
    for name in sorted(macro.overwritten) if macro.is_certain else ():
        w.forget(node, name)
    given: dict[str | int, str] = dict(enumerate(map(w.tree.text, arguments)))
    loop = flow.breakables[-1] if flow.breakables else None
    keywords = {"return": flow.exit, "break": loop and loop.after, "continue": loop and loop.again}
    names = sorted(given.get(jump, str(jump)) for jump in macro.jumps)
    targets = list(filter(None, (keywords[name] if name in keywords else flow.label(name) for name in names)))
    if targets and flow.depth:
        after = flow.new_block()
        flow.branch(node, *targets, *([] if macro.is_certain else [after]))
        flow.start(after)


def _expression_statement(w: Walker, node: int) -> Steps:
    """A name alone may be a macro."""
    children = w.tree.children(node)
    if (
        children
        and w.tree.kinds[children[0]] == "identifier"
        and (macro := _macros(w).get(w.tree.text(children[0])))
    ):
        return _macro(w, children[0], macro, [])
    return children


def _goto(w: Walker, node: int) -> Steps:
    """`goto *p` may lead to any label whose address its function takes."""
    tree = w.tree
    if tree.find(node, "*") is None:
        loops.goto(w, node)
        return
    yield tree.parts(node)
    if (key := ("labels", w.flow)) not in w.notes:
        inner = tree.subtree(w.scope.host.node)
        taken = [leaf for leaf in inner if tree.kinds[leaf] == "identifier" and _is_label(tree, leaf)]
        # The addresses may be taken in a macro, or in an included table.
        labels = taken or [leaf for leaf in inner if tree.fields[leaf] == "label"]
        w.notes[key] = dict.fromkeys(map(tree.text, labels))
    w.flow.branch(node, *map(w.flow.label, w.notes[key]))
    w.flow.start(w.flow.new_block())


def _generic(w: Walker, node: int) -> Steps:
    """`_Generic` evaluates one of its choices, and not the expression that it chooses by."""
    parts = w.tree.parts(node)
    yield unevaluated(w, parts[0]) if parts else None
    arms = [Arm(part, part) for part in parts[1:] if w.tree.kinds[part] != "type_descriptor"]
    yield branches.switch(w, node, arms, exhaustive=True)


def _guarded(w: Walker, node: int) -> Steps:
    """Microsoft's `__try`, whose body `__leave` ends."""
    tree, flow = w.tree, w.flow

    def body() -> Steps:
        flow.results.append(flow.new_block())
        yield tree.child(node, "body")
        flow.enter(flow.results.pop())

    return exceptions.attempt(
        w, node, body(), tree.find_all(node, "seh_except_clause"), tree.find(node, "seh_finally_clause")
    )


def _number(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    """A long whole number may be of several types, by its value."""
    text = tree.text(node).lower()
    if re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?f?", text):
        return "float" if text.endswith("f") else "double"
    number = re.fullmatch(r"[-+]?(?:\d{1,9}|0x[\da-f]{1,7})(u?)(l{0,2})", text)
    return number and "unsigned " * len(number[1]) + ("int", "long", "long long")[len(number[2])]


def _asm(w: Walker, node: int) -> Steps:
    tree = w.tree
    inputs = yield from w.reading(tree.child(node, "input_operands"))
    for operand in tree.parts(tree.child(node, "output_operands")):
        target = tree.child(operand, "value")
        if "+" in tree.spelling(tree.child(operand, "constraint")) and w.variable_leaf(target) is not None:
            yield target
        yield w.bind(target, inputs, Walker.assign)


RULES = Rules(
    names=words("identifier"),
    other_names=words("name"),
    doubtful=_may_be_no_variable,
    static_types=True,
    containers=words(
        "translation_unit compound_statement else_clause case_statement labeled_statement preproc_else "
        + _PREPROCESSOR_BRANCHES
    ),
    logic=words("binary_expression unary_expression"),
    handlers=by_kind(
        {
            "preproc_def preproc_function_def preproc_include preproc_call attribute_specifier "
            "attribute_declaration parameter_list gnu_asm_goto_list": variables.ignore,
            _PREPROCESSOR_BRANCHES: _preprocessor_branch,
            "declaration": declaration,
            "type_definition": _typedef,
            "field_declaration": lambda w, node: w.tree.parts(node, "type"),
            "struct_specifier union_specifier enum_specifier": lambda w, node: w.tree.parts(node, "body"),
            "enumerator": lambda w, node: variables.store(
                w, w.tree.child(node, "name"), w.tree.child(node, "value"), Walker.declare, "int"
            ),
            "expression_statement": _expression_statement,
            "string_literal char_literal": variables.ignore,
            "identifier": _identifier,
            "sizeof_expression alignof_expression typeof_specifier alignas_qualifier": unevaluated,
            "generic_expression": _generic,
            "seh_try_statement": _guarded,
            "seh_leave_statement": lambda w, node: w.flow.jump(
                w.flow.results[-1] if w.flow.results else None
            ),
            "type_identifier": _type_name,
            "assignment_expression": variables.assignment,
            "update_expression": variables.update,
            "call_expression": call,
            "gnu_asm_expression": _asm,
            "function_definition": function,
            "function_declarator": parameters,
            "compound_statement": loops.in_scope(statements),
            "if_statement": branches.if_statement,
            "conditional_expression": branches.ternary,
            "binary_expression": branches.binary,
            "switch_statement": _switch,
            "case_statement": _case,
            "while_statement": loops.while_statement,
            "do_statement": loops.do_statement,
            "for_statement": loops.in_scope(loops.for_statement),
            "labeled_statement": loops.labelled,
            "goto_statement": _goto,
            "break_statement": loops.break_statement,
            "continue_statement": loops.continue_statement,
            "return_statement": loops.return_statement,
        }
    ),
    targets={},
    literals=by_kind(
        {
            "number_literal": _number,
            "true false": "bool",
            "cast_expression compound_literal_expression": written_in("type"),
        }
    ),
)


def _name(tree: SyntaxTree, node: int) -> str:
    chain = declarators(tree, tree.child(node, "declarator"))
    return tree.text(chain[-1]) if chain and not tree.children(chain[-1]) else ""


OUTLINE = Outline(words("function_definition"), name=_name, directives=("NOLINT",))
NAMING = Naming()
VOCABULARY = Vocabulary(
    keywords=words(
        """auto break case char const continue default do double else enum extern float for goto if inline
        int long register restrict return short signed sizeof static struct switch typedef union unsigned
        void volatile while"""
    ),
    literals=grouped({"number": "number_literal", "char": "char_literal", "string": "system_lib_string"}),
    bracketing=words("field_expression"),
    name_holders=words("function_declarator"),
    types=words("type_descriptor"),
    units=grouped({"assign": "init_declarator", "FIELD": "field_expression", "unary": "pointer_expression"}),
)
