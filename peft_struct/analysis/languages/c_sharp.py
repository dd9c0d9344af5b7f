"""C#: block scopes, fields and properties that are variables to their class, patterns and `out`."""

import re
from collections.abc import Mapping
from functools import partial
from itertools import pairwise

import tree_sitter_c_sharp

from peft_struct.analysis.comments import MARKUP, DocForm
from peft_struct.analysis.control_flow import Block
from peft_struct.analysis.forms import branches, exceptions, loops, spellings, variables
from peft_struct.analysis.forms.branches import Arm
from peft_struct.analysis.grammar import BARE, IN_CLASS, Grammar
from peft_struct.analysis.mends import c_sharp as mends
from peft_struct.analysis.naming import Naming, has_static_modifier
from peft_struct.analysis.outline import Outline
from peft_struct.analysis.rules import Definer, Rules, Steps, by_kind, words
from peft_struct.analysis.scopes import END, UNKNOWN, Role, Value, Variable
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.variable_types import by_suffix, written_in
from peft_struct.analysis.vocabulary import Vocabulary, grouped
from peft_struct.analysis.walker import Walker

# Outside a class, a method parses as a local function, if at all.
_MEMBER = re.compile(rb"\s*(?:public|private|protected|internal)\b|[^;={]*(?:\{|=>)")
# Inside one, the grammar takes `if (a) { }` for a constructor.
_STATEMENT = re.compile(
    rb"(?s)(?:\s|//[^\n]*|/\*.*?\*/)*+(?:if|while|switch|lock|using|fixed|return|throw|await)\b"
)

GRAMMAR = Grammar(
    tree_sitter_c_sharp.language,
    extensions=(".cs", ".csx"),
    documentation=DocForm("/// <summary>", "/// ", "/// </summary>", MARKUP),
    needs_lines=False,
    aliases=("c#", "cs", "csharp", "c-sharp", "c sharp"),
    identifiers=frozenset({"identifier", "implicit_parameter"}),
    wrappers=lambda source: (
        (IN_CLASS, BARE) if _MEMBER.match(source) and not _STATEMENT.match(source) else (BARE, IN_CLASS)
    ),
    corrections=(mends.corrections,),
)


_CONDITIONAL_DIRECTIVES = words("preproc_if preproc_elif preproc_else preproc_endif")
_DECLARATORS = words("variable_declarator parameter")
_HOLDING_MEMBERS = words("field_declaration class_declaration struct_declaration record_declaration")
_MEMBERS = words("field_declaration event_field_declaration")


def _type(tree: SyntaxTree, node: int) -> str:
    written = tree.spelling(tree.child(node, "type"))
    return "" if written.split()[-1:] == ["var"] else written


def _declaration(w: Walker, node: int) -> Steps:
    tree = w.tree
    for declarator in tree.parts(node, None):
        parts = tree.parts(declarator)
        if tree.kinds[declarator] != "variable_declarator" or not parts:
            yield declarator
            continue
        has_value = tree.find(declarator, "=") is not None and len(parts) > 1
        value = yield from w.evaluate(parts[-1] if has_value else None)
        if (leaf := w.variable_leaf(parts[0])) is not None:
            defined = has_value or tree.kinds[tree.parents[node]] in _MEMBERS
            w.declare(leaf, value.typed(_type(tree, node)), role=Role.DEFINE if defined else Role.MENTION)


def _declare_in_expression(w: Walker, leaf: int, value: Value) -> None:
    tree, holder = w.tree, w.flow.statements[-1][0] if w.flow.statements else 0
    # The branch of an `if` is a scope even without braces, and so is each case of a switch.
    is_inside = holder > w.scope.node and tree.ends[holder] > tree.starts[leaf]
    if not is_inside or tree.kinds[tree.parents[holder]] != "if_statement":
        holder = w.notes.get(w.scope, w.scope.node)
    w.declare(leaf, value, end=tree.ends[holder], fresh=True)


def _declared(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    """`int x`, `var (x, y)` or `T { P: var x } y`, in a pattern, an `out` argument or a tuple."""
    tree = w.tree
    for part in tree.parts(node, "name", None):
        if tree.fields[part] == "name":
            yield w.bind(part, value.typed(_type(tree, node)), _declare_in_expression)
        else:
            yield w.bind(part, value, _declare_in_expression)


def _last(w: Walker, node: int, value: Value, define: Definer) -> Steps:
    """A part that may have a name before it: `P: pattern`."""
    return [variables.bind(w, part, value, define) for part in w.tree.parts(node)[-1:]]


def _parameters(w: Walker, node: int) -> None:
    tree = w.tree
    # A `params` parameter has no node of its own.
    for holder in [*tree.parts(node, None), node]:
        if (leaf := w.variable_leaf(tree.child(holder, "name"))) is not None:
            variables.parameter(w, leaf, UNKNOWN.typed(_type(tree, holder)))


def _call(w: Walker, node: int) -> Steps:
    tree = w.tree
    outputs: list[tuple[int, Role]] = []
    inputs: list[int] = []
    for part in tree.parts(node):
        if tree.kinds[part] != "argument_list":
            inputs += [part] if tree.fields[part] != "initializer" else []
            continue
        for argument in tree.parts(part):
            mode = tree.kind(tree.find(argument, "out", "ref"))
            for passed in tree.parts(argument, None)[-1:]:
                if mode != "out":
                    inputs.append(passed)
                if mode == "out" or (mode and w.variable_leaf(passed) is not None):
                    outputs.append((passed, Role.DEFINE if mode == "out" else Role.MAY_DEFINE))
    value = UNKNOWN
    if outputs:
        value = yield from w.reading(inputs)
    else:
        yield inputs
    w.flow.call()
    for target, role in outputs:
        yield w.bind(target, value, partial(Walker.assign, role=role))
    yield tree.child(node, "initializer")


def _initializer(w: Walker, node: int) -> Steps:
    """In `new T { P = v }`, `P` is a member of the new object."""
    tree = w.tree
    of_array = tree.kinds[tree.parents[node]].endswith(("array_creation_expression", "variable_declarator"))
    for part in tree.parts(node):
        sets_member = not of_array and tree.kind(tree.child(part, "left")) == "identifier"
        yield tree.child(part, "right") if sets_member and tree.operator(part) == "=" else part


def _values(w: Walker, node: int) -> Steps:
    """The children, less each name that stands before `=`."""
    children = w.tree.children(node)
    return [child for child, after in pairwise([*children, node]) if w.tree.kinds[after] != "="]


def _conditional_access(w: Walker, node: int) -> Steps:
    parts = w.tree.parts(node)
    return parts[:1], branches.optional(w, node, parts[1:])


def _assignment(w: Walker, node: int) -> Steps:
    """`a?.b = c` evaluates `c` only if `a` is not null."""
    left = w.tree.child(node, "left")
    if w.tree.kind(left) != "conditional_access_expression":
        return variables.assignment(w, node)
    return left, branches.optional(w, node, w.tree.child(node, "right"))


def _has_member_named_field(w: Walker) -> bool:
    """If so, the source is older than C# 14, in which `field` is a property's own backing field."""
    tree = w.tree
    if "field" not in w.notes:
        holders = (tree.parents[leaf] for leaf in tree.leaves if tree.text(leaf) == "field")
        around = (tree.parents[tree.parents[each]] for each in holders if tree.kinds[each] in _DECLARATORS)
        w.notes["field"] = any(tree.kinds[each] in _HOLDING_MEMBERS for each in around)
    return w.notes["field"]


def _backing_field(w: Walker, node: int) -> None:
    tree = w.tree
    if tree.source.find(b"field", tree.starts[node], tree.ends[node]) >= 0 and not _has_member_named_field(w):
        w.scope.declare("field").type = _type(tree, node) or None


def _receiver(w: Walker, node: int) -> Steps:
    """The parameter of an `extension` block, which all its members see."""
    return variables.store(w, w.tree.child(node, "name"), None, Walker.declare, _type(w.tree, node))


def _property(w: Walker, node: int) -> Steps:
    tree = w.tree
    source = tree.child(node, "value")
    computed = tree.kind(source) == "arrow_expression_clause"
    yield variables.store(
        w, tree.child(node, "name"), None if computed else source, Walker.declare, _type(tree, node)
    )
    with w.scoped(node):
        _backing_field(w, node)
        yield _accessors(w, node, source if computed else None)


def _accessors(w: Walker, node: int, arrow: int | None) -> Steps:
    tree = w.tree
    for accessor in tree.parts(tree.child(node, "accessors")) + ([arrow] if arrow else []):
        with w.function(accessor):
            yield tree.child(node, "parameters")
            if tree.spelling(tree.child(accessor, "name")) not in ("get", ""):
                w.scope.declare("value").type = _type(tree, node)
            yield accessor if accessor == arrow else tree.child(accessor, "body")


def _block(w: Walker, node: int) -> Steps:
    """A local function can be called from anywhere in its block, so it comes first."""
    tree = w.tree
    parts = sorted(tree.parts(node), key=lambda part: tree.kinds[part] != "local_function_statement")
    # For each open `#if`, the block after it, and the one to go on in if no branch so far is compiled.
    directives: list[tuple[Block, Block]] = []
    for part in parts:
        if tree.kinds[part] in _CONDITIONAL_DIRECTIVES:
            _directive(w, part, directives)
        elif not tree.kinds[part].startswith("preproc"):
            yield w.statement(part)
    # An `#endif` within a statement cuts it in two, and the tree cannot show that.
    tree.partial |= bool(directives)
    while directives:
        w.flow.enter(_end_branch(w, directives))


def _directive(w: Walker, node: int, directives: list[tuple[Block, Block]]) -> None:
    """Between the statements of a block, `#if` is a branch."""
    flow, kind = w.flow, w.tree.kinds[node]
    if kind == "preproc_endif":
        if directives:
            flow.enter(_end_branch(w, directives))
    elif kind == "preproc_if" or (directives and w.tree.children(node)):
        after = flow.new_block() if kind == "preproc_if" else _end_branch(w, directives)
        taken, skipped = flow.new_block(), flow.new_block()
        flow.branch(node, *([taken] if kind == "preproc_else" else [taken, skipped]))
        flow.start(taken)
        directives.append((after, skipped))
    else:
        w.tree.partial = True


def _end_branch(w: Walker, directives: list[tuple[Block, Block]]) -> Block:
    after, skipped = directives.pop()
    w.flow.link(after)
    w.flow.start(skipped)
    return after


def _alternative(w: Walker, node: int) -> None:
    """An `#else` or `#elif` outside a block. Unless it was corrected, its code is one token."""
    w.tree.partial |= not w.tree.children(node)


def _function(w: Walker, node: int) -> Steps:
    tree = w.tree
    with w.function(node):
        for part in tree.parts(node):
            if tree.kinds[part] == "implicit_parameter":
                variables.parameter(w, part, UNKNOWN)
            else:
                yield _block(w, part) if tree.kinds[part] == "block" else part


def _is_pattern(w: Walker, node: int) -> Steps:
    subject = yield from w.reading(w.tree.child(node, "expression"))
    yield w.bind(w.tree.child(node, "pattern"), subject, _declare_in_expression)


def _for_each(w: Walker, node: int) -> Steps:
    tree = w.tree
    items = yield from w.reading(tree.child(node, "right"))
    body = tree.parts(node, "body")

    def declare(w: Walker, leaf: int, value: Value) -> None:
        w.declare(leaf, value, start=tree.starts[body[0] if body else leaf])

    def iteration() -> Steps:
        with w.scoped(node):
            yield w.bind(tree.child(node, "left"), items.typed(_type(tree, node)), declare)
            yield branches.statements(w, body)

    yield loops.each(w, node, None, iteration())


def _switch(w: Walker, node: int) -> Steps:
    tree = w.tree
    is_statement = tree.kinds[node] == "switch_statement"
    subject = yield from w.reading(tree.parts(node)[:1])
    cases = tree.parts(tree.child(node, "body")) if is_statement else tree.parts(node)[1:]

    def test(case: int, patterns: list[int]) -> Steps:
        w.notes[w.scope] = case
        for pattern in patterns:
            yield w.bind(pattern, subject, _declare_in_expression)

    def body(label: str, parts: list[int]) -> Steps:
        w.flow.enter_label((node, label))
        yield branches.statements(w, parts) if is_statement else parts

    arms = []
    for case in cases:
        divider = tree.find(case, ":", "=>") or END
        parts = tree.parts(case)
        patterns = [part for part in parts if part < divider and tree.kinds[part] != "when_clause"]
        arms.append(
            Arm(
                case,
                body("".join(map(tree.spelling, patterns)), [part for part in parts if part > divider]),
                test(case, patterns),
                guard=next(iter(tree.parts(tree.find(case, "when_clause"))), None),
                certain=any(_irrefutable(tree, pattern) for pattern in patterns),
                default=tree.find(case, "default") is not None,
                falls=is_statement,
            )
        )
    w.notes.setdefault("switches", []).append(node)
    with w.scoped(node):
        yield branches.switch(w, node, arms, breakable=is_statement, exhaustive=not is_statement)
    w.notes["switches"].pop()


def _irrefutable(tree: SyntaxTree, node: int) -> bool:
    is_var = tree.kind(tree.child(node, "type")) == "implicit_type"
    return is_var or tree.kinds[node] in ("discard", "var_pattern")


def _goto(w: Walker, node: int) -> None:
    if w.tree.find(node, "case", "default") is None:
        loops.goto(w, node)
    elif switches := w.notes.get("switches"):
        w.flow.jump(w.flow.label((switches[-1], "".join(map(w.tree.spelling, w.tree.parts(node))))))


def _guarded(w: Walker, node: int) -> Steps:
    """`using`, `lock` or `fixed`, whose last part is a statement."""
    parts = w.tree.parts(node)
    return parts[:-1], branches.statements(w, parts[-1:])


def _catch(w: Walker, node: int) -> Steps:
    return [
        _declared(w, part, UNKNOWN, Walker.declare) if w.tree.kinds[part] == "catch_declaration" else part
        for part in w.tree.parts(node)
    ]


def _yield(w: Walker, node: int) -> Steps:
    leaves = w.tree.find(node, "break") is not None
    return loops.return_statement(w, node) if leaves else variables.call(w, node)


def _query(w: Walker, node: int) -> Steps:
    """A query's clauses, and the clause itself: each range variable comes from the expression after it."""
    tree = w.tree
    name = tree.child(node, "name")
    parts = tree.parts(node, None)
    value = yield from w.reading(parts[:1])
    if name is not None:
        w.declare(
            name, value.typed(_type(tree, node)), start=tree.ends[parts[0] if parts else name], fresh=True
        )
    yield parts[1:]


def _query_expression(w: Walker, node: int) -> Steps:
    for part in w.tree.parts(node):
        if w.tree.fields[part] == "name":
            w.declare(part, fresh=True)
        else:
            yield part


def _number(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str | None:
    text = tree.text(node).lower().replace("_", "")
    digits = text.rstrip("ul")
    # A longer number may be of any of the four types, by its value.
    if len(digits) > len("0x1234567"):
        return None
    return {"": "int", "u": "uint", "l": "long"}.get(text[len(digits) :], "ulong")


def _new(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str:
    return re.sub(r"\[[^\[\]]+\]", lambda size: "[" + "," * size[0].count(",") + "]", _type(tree, node))


RULES = Rules(
    names=words("identifier"),
    other_names=words("name type returns"),
    doubtful=lambda tree, leaf: (
        tree.kinds[tree.parents[leaf]] == "constant_pattern" or variables.callee_or_class(tree, leaf)
    ),
    own_field=("member_access_expression", "expression", "name"),
    locate=variables.locate_own_field,
    static_types=True,
    containers=words("compilation_unit global_statement block finally_clause labeled_statement"),
    logic=words("binary_expression prefix_unary_expression"),
    tuples=words("tuple_expression"),
    handlers=by_kind(
        {
            "using_directive extern_alias_directive attribute_list global_attribute generic_name "
            "qualified_name alias_qualified_name nullable_type pointer_type tuple_type ref_type "
            "function_pointer_type "
            "type_parameter_list type_parameter_constraints_clause explicit_interface_specifier type_pattern "
            "delegate_declaration enum_declaration preproc_if preproc_pragma preproc_define preproc_undef": (
                variables.ignore
            ),
            "base_list": lambda w, node: [part for part in w.tree.parts(node) if w.tree.children(part)],
            "as_expression is_expression": lambda w, node: w.tree.parts(node, "left"),
            "compilation_unit": spellings.whole_source(
                lambda source: b"@" in source, lambda name: name.removeprefix("@")
            ),
            "variable_declaration": _declaration,
            "assignment_expression": _assignment,
            "receiver_parameter": _receiver,
            "preproc_else preproc_elif": _alternative,
            "prefix_unary_expression postfix_unary_expression": variables.update,
            "member_access_expression": variables.member_access,
            "conditional_access_expression": _conditional_access,
            "invocation_expression object_creation_expression implicit_object_creation_expression "
            "constructor_initializer await_expression": _call,
            "initializer_expression": _initializer,
            "anonymous_object_creation_expression with_initializer": _values,
            "query_expression": loops.in_scope(_query_expression),
            "from_clause let_clause join_clause join_into_clause": _query,
            "method_declaration constructor_declaration destructor_declaration operator_declaration "
            "conversion_operator_declaration local_function_statement lambda_expression "
            "anonymous_method_expression": _function,
            "parameter_list bracketed_parameter_list": _parameters,
            "property_declaration indexer_declaration event_declaration": _property,
            "class_declaration struct_declaration record_declaration interface_declaration "
            "extension_declaration": variables.class_body,
            "block": loops.in_scope(_block),
            "using_statement lock_statement fixed_statement": loops.in_scope(_guarded),
            "if_statement": branches.if_statement,
            "conditional_expression": branches.ternary,
            "binary_expression": branches.binary,
            "is_pattern_expression": _is_pattern,
            "switch_statement switch_expression": _switch,
            "while_statement": loops.in_scope(loops.while_statement),
            "do_statement": loops.in_scope(loops.do_statement),
            "for_statement": loops.in_scope(loops.for_statement),
            "foreach_statement": loops.in_scope(_for_each),
            "labeled_statement": loops.labelled,
            "goto_statement": _goto,
            "break_statement": loops.break_statement,
            "continue_statement": loops.continue_statement,
            "return_statement": loops.return_statement,
            "yield_statement": _yield,
            "throw_statement throw_expression": exceptions.throw,
            "try_statement": exceptions.try_statement(),
            "catch_clause": loops.in_scope(_catch),
        }
    ),
    targets=by_kind(
        {
            "tuple_expression parenthesized_variable_designation positional_pattern_clause "
            "property_pattern_clause list_pattern slice_pattern": variables.unpack,
            "and_pattern or_pattern negated_pattern parenthesized_pattern": variables.through(),
            "argument subpattern": _last,
            "declaration_expression declaration_pattern recursive_pattern var_pattern": _declared,
        }
    ),
    literals=by_kind(
        {
            "integer_literal": _number,
            "real_literal": by_suffix("double", f="float", m="decimal"),
            "string_literal verbatim_string_literal raw_string_literal": "string",
            "interpolated_string_expression": "string",
            "character_literal": "char",
            "boolean_literal": "bool",
            "object_creation_expression cast_expression default_expression": written_in("type"),
            "as_expression": written_in("right"),
            "array_creation_expression": _new,
        }
    ),
)

OUTLINE = Outline(
    words("method_declaration constructor_declaration local_function_statement"),
    unnamed=words("property_declaration indexer_declaration operator_declaration"),
)
NAMING = Naming(
    renamable=words("identifier implicit_parameter"),
    unrenamable_under=words("anonymous_object_creation_expression"),
    irreplaceable_under=words("anonymous_object_creation_expression"),
    members=words("field_declaration property_declaration"),
    is_static=has_static_modifier,
)
VOCABULARY = Vocabulary(
    # The words that CodeXGLUE's evaluator weights.
    keywords=words(
        """abstract add alias as ascending async await base bool break by byte case catch char checked
        class const continue decimal default delegate descending do double dynamic else enum equals event
        explicit extern false finally fixed float for foreach from get global goto group if implicit in int
        interface internal into is join let lock long nameof namespace new notnull null object on operator
        orderby out override params partial private protected public readonly ref remove return sbyte
        sealed select set short sizeof stackalloc static string struct switch this throw true try typeof
        uint ulong unchecked unmanaged unsafe ushort using value var virtual void volatile when where while
        yield"""
    ),
    literals=grouped(
        {
            "int": "integer_literal",
            "float": "real_literal",
            "bool": "boolean_literal",
            "string": "verbatim_string_literal interpolated_string_expression",
        }
    ),
    literal_text=words(
        """character_literal_content string_literal_content string_literal_encoding raw_string_start
        raw_string_content raw_string_end interpolation_start interpolation_quote"""
    ),
    formats=words("interpolation_format_clause"),
    bracketing=words("type_argument_list"),
    name_holders=words("generic_name using_directive"),
    types=words("type_argument_list"),
    units=grouped(
        {
            "function": "local_function_statement",
            "lambda": "anonymous_method_expression",
            "declare": "local_declaration_statement",
            "CALL": "invocation_expression",
            "args": "bracketed_argument_list",
            "index": "element_access_expression",
            "new": "implicit_object_creation_expression",
            "unary": "prefix_unary_expression",
            "update": "postfix_unary_expression",
            "case": "switch_section",
        }
    ),
    wrappers=words("local_declaration_statement modifier"),
)
