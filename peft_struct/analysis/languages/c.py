"""C: block scopes, declarators, and `case` labels that may lie anywhere in their switch."""

import tree_sitter_c

from peft_struct.analysis.comments import SLASHES_AND_TAGS, block_comment
from peft_struct.analysis.control_flow import Breakable
from peft_struct.analysis.forms import branches, loops, variables
from peft_struct.analysis.grammar import Grammar
from peft_struct.analysis.naming import Naming
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import Rules, Steps, by_kind, words
from peft_struct.analysis.scopes import Role
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

GRAMMAR = Grammar(
    tree_sitter_c.language,
    extensions=(".c", ".h"),
    documentation=block_comment((r"\\", r"\\\\"), *SLASHES_AND_TAGS, (r"\?(?=\?)", "? ")),
    identifiers=frozenset({"identifier", "type_identifier", "field_identifier", "statement_identifier"}),
)


_NEVER_RETURN = words("abort exit _exit _Exit quick_exit longjmp siglongjmp __builtin_unreachable")
_PREPROCESSOR_BRANCHES = "preproc_if preproc_ifdef preproc_elif preproc_elifdef"


def _declarators(tree: SyntaxTree, node: int | None) -> list[int]:
    """The declarators from `node` in to the name, without their parentheses and attributes."""
    chain = []
    while node is not None:
        inner = tree.child(node, "declarator")
        if tree.kinds[node] in ("parenthesized_declarator", "attributed_declarator"):
            names = (
                part for part in tree.parts(node) if tree.kinds[part].endswith(("declarator", "identifier"))
            )
            inner = next(names, None)
        else:
            chain.append(node)
        node = inner
    return chain


def _type(tree: SyntaxTree, declaration: int, declarator: int, leaf: int) -> str:
    """The declaration less its name, as a cast would write it: `const char *`."""
    written = []
    for part in tree.parts(declaration):
        if tree.kinds[part] == "type_qualifier":
            written.append(tree.spelling(part))
        elif tree.fields[part] == "type":
            body = tree.child(part, "body")
            end = tree.ends[part] if body is None else tree.starts[body]
            written.append(tree.source[tree.starts[part] : end].decode(errors="replace"))
    around = tree.source[tree.starts[declarator] : tree.starts[leaf]].rstrip()
    around += tree.source[tree.ends[leaf] : tree.ends[declarator]].lstrip()
    return " ".join(" ".join([*written, around.decode(errors="replace")]).split())


def _declaration(w: Walker, node: int, role: Role = Role.DEFINE) -> Steps:
    tree = w.tree
    yield tree.child(node, "type")
    storage = {tree.text(part) for part in tree.parts(node) if tree.kinds[part] == "storage_class_specifier"}
    for declarator in tree.parts(node, "declarator"):
        source = tree.child(declarator, "value")
        chain = _declarators(tree, declarator)
        if tree.kinds[declarator] == "init_declarator":
            declarator, chain = tree.parts(declarator)[0], chain[1:]
        if not chain or tree.kinds[leaf := chain[-1]] != "identifier":
            continue
        is_function = len(chain) > 1 and tree.kinds[chain[-2]] == "function_declarator"
        if is_function and tree.kinds[node] == "declaration":
            continue
        yield [tree.child(part, "size") for part in chain]
        value = (yield from w.evaluate(source)).typed(_type(tree, node, declarator, leaf))
        name = tree.text(leaf)
        if "extern" in storage and source is None:
            variable = w.root.declare(name, tree.starts[leaf])
            w.scope.expose(name, variable, tree.starts[leaf])
            w.introduce(leaf, variable, value, Role.MENTION)
        elif "static" in storage and w.flow.depth:
            variables.declare_static(w, leaf, value)
        else:
            # At file scope, `int x;` leaves alone an `int x = 1;` before it.
            repeated = source is None and w.scope is w.root and name in w.root.names
            w.declare(leaf, value, role=Role.MAY_DEFINE if repeated else role)


def _function(w: Walker, node: int) -> Steps:
    tree = w.tree
    declarator = tree.child(node, "declarator")
    signatures = [
        part for part in _declarators(tree, declarator) if tree.kinds[part] == "function_declarator"
    ]
    if w.flow.depth and (not signatures or tree.child(node, "type") is None):
        # A macro such as `for_each(x) { ... }`, misread as a nested function.
        yield loops.each(w, node, declarator, tree.child(node, "body"))
        return
    with w.function(node):
        yield _parameters(w, signatures[-1]) if signatures else None
        for part in tree.parts(node):
            if tree.kinds[part] == "declaration":
                yield _declaration(w, part, Role.MENTION)
        yield _statements(w, tree.child(node, "body"))


def _parameters(w: Walker, node: int) -> Steps:
    for part in w.tree.parts(w.tree.child(node, "parameters")):
        if w.tree.kinds[part] == "identifier":
            w.declare(part)
        elif w.tree.kinds[part] == "parameter_declaration":
            yield _declaration(w, part)


def _statements(w: Walker, node: int | None) -> Steps:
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
        yield _statements(w, body)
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
    yield _statements(w, node)


def _preprocessor_branch(w: Walker, node: int) -> Steps:
    return branches.either(w, node, None, _statements(w, node), w.tree.child(node, "alternative"))


def _call(w: Walker, node: int) -> Steps:
    yield variables.call(w, node)
    callee = w.tree.child(node, "function")
    if w.tree.kind(callee) == "identifier" and w.tree.spelling(callee) in _NEVER_RETURN:
        w.flow.throw()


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
            "declaration": _declaration,
            "type_definition field_declaration": lambda w, node: w.tree.parts(node, "type"),
            "struct_specifier union_specifier enum_specifier": lambda w, node: w.tree.parts(node, "body"),
            "enumerator": lambda w, node: variables.store(
                w, w.tree.child(node, "name"), w.tree.child(node, "value"), Walker.declare, "int"
            ),
            "type_identifier": variables.if_declared,
            "assignment_expression": variables.assignment,
            "update_expression": variables.update,
            "call_expression": _call,
            "gnu_asm_expression": _asm,
            "function_definition": _function,
            "function_declarator": _parameters,
            "compound_statement": loops.in_scope(_statements),
            "if_statement": branches.if_statement,
            "conditional_expression": branches.ternary,
            "binary_expression": branches.binary,
            "switch_statement": _switch,
            "case_statement": _case,
            "while_statement": loops.while_statement,
            "do_statement": loops.do_statement,
            "for_statement": loops.in_scope(loops.for_statement),
            "labeled_statement": loops.labelled,
            "goto_statement": loops.goto,
            "break_statement": loops.break_statement,
            "continue_statement": loops.continue_statement,
            "return_statement": loops.return_statement,
        }
    ),
    targets={},
    literals={},
)


def _name(tree: SyntaxTree, node: int) -> str:
    chain = _declarators(tree, tree.child(node, "declarator"))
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
