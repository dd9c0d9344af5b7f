"""What the kinds of node in the eight grammars mean to the targets. The grammars share most names."""

from functools import cache


def _kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


def _by_kind(groups: dict[str, str]) -> dict[str, str]:
    return {kind: name for name, kinds in groups.items() for kind in kinds.split()}


# Each is one token, whatever children its grammar gives it, but for the code interpolated into it.
LITERALS = _by_kind(
    {
        "int": """integer integer_literal int_literal decimal_integer_literal hex_integer_literal
            octal_integer_literal binary_integer_literal iota""",
        "float": "float float_literal real_literal decimal_floating_point_literal hex_floating_point_literal",
        "number": "number number_literal imaginary_literal complex rational",
        "bool": "true false boolean boolean_literal",
        "null": "none null null_literal nil undefined",
        "char": "character char_literal character_literal rune_literal",
        "string": """string string_literal interpreted_string_literal raw_string_literal template_string
            verbatim_string_literal interpolated_string_expression encapsed_string system_lib_string heredoc
            nowdoc heredoc_beginning heredoc_body bare_string subshell shell_command_expression""",
        "symbol": "simple_symbol delimited_symbol bare_symbol hash_key_symbol",
        "regex": "regex",
        "ellipsis": "ellipsis",
        "text": "text jsx_text html_character_reference preproc_arg uninterpreted hash_bang_line",
    }
)
# The children of a literal that are its text. Any other named child is interpolated code.
LITERAL_TEXT = _kinds(
    """string_start string_content string_end string_fragment multiline_string_fragment escape_sequence
    character character_literal_content string_literal_content string_literal_encoding raw_string_start
    raw_string_content raw_string_end interpolation_start interpolation_quote regex_pattern regex_flags
    interpreted_string_literal_content raw_string_literal_content heredoc_start heredoc_content heredoc_end
    nowdoc_body nowdoc_string integer float"""
)
# The `:.2f` of an interpolation, for most of which the grammars have no leaf.
FORMATS = _kinds("format_specifier interpolation_format_clause")
# Between their children, a line break is text, and no comment may be put there.
MARKUP = _kinds("jsx_element text_interpolation string_array symbol_array")

PUNCTUATION = _kinds("( ) [ ] { } [[ ]] , ; . ... : :: @ \\ ${ #{ #[ \\{ </ /> # ` %w( %i( ?>")
# Under these parents, the marks `:`, `.`, `...` and `@` are operators.
OPERATIONS = _kinds(
    """ternary_expression conditional_expression conditional slice slice_expression binary_expression
    binary_operator range"""
)
# Under these, no mark is an operator.
BRACKETING = _kinds(
    """type_arguments type_parameters type_argument_list type_parameter_list block_parameters
    jsx_opening_element jsx_closing_element jsx_self_closing_element function_definition
    field_expression member_access_expression member_call_expression"""
)

NAMES = _kinds("blank_identifier")
# Names that may be variables although nothing in the code at hand declares them.
VALUE_NAMES = _kinds(
    "identifier variable_name instance_variable class_variable global_variable shorthand_property_identifier"
)
NAME_FIELDS = _kinds("name field attribute property method function constructor label alias scope")
NAME_HOLDERS = _kinds(
    """dotted_name scoped_identifier qualified_name generic_name labeled_statement break_statement
    continue_statement goto_statement function_declarator method_reference element_value_pair decorator
    using_directive package_declaration import_declaration setter alias undef"""
)
TYPE_FIELDS = _kinds("type return_type returns result")
TYPES = _kinds("type type_identifier scoped_type_identifier type_descriptor type_argument_list catch_type")

UNITS = _by_kind(
    {
        "function": """function_definition function_declaration method_declaration method_definition method
            singleton_method constructor_declaration compact_constructor_declaration local_function_statement
            generator_function_declaration""",
        "lambda": """lambda lambda_expression arrow_function function_expression generator_function
            func_literal anonymous_function anonymous_method_expression do_block""",
        "params": """parameters formal_parameters parameter_list method_parameters lambda_parameters
            block_parameters inferred_parameters""",
        "param": """parameter formal_parameter parameter_declaration simple_parameter typed_parameter
            default_parameter typed_default_parameter optional_parameter catch_formal_parameter""",
        "block": """block compound_statement statement_block constructor_body body_statement block_body
            colon_block class_body interface_body declaration_list switch_block switch_body then do""",
        "declare": """local_variable_declaration local_declaration_statement declaration lexical_declaration
            variable_declaration var_declaration field_declaration""",
        "assign": """assignment assignment_expression assignment_statement augmented_assignment
            augmented_assignment_expression operator_assignment named_expression short_var_declaration
            variable_declarator init_declarator var_spec""",
        "CALL": """call call_expression method_invocation invocation_expression function_call_expression
            member_call_expression nullsafe_member_call_expression scoped_call_expression
            explicit_constructor_invocation""",
        "FIELD": """field_access field_expression member_access_expression member_expression
            selector_expression nullsafe_member_access_expression scoped_property_access_expression""",
        "args": "argument_list arguments bracketed_argument_list",
        "index": """subscript subscript_expression array_access element_access_expression index_expression
            element_reference""",
        "new": "object_creation_expression new_expression implicit_object_creation_expression",
        "binary": "boolean_operator comparison_operator",
        "unary": "not_operator unary_op_expression prefix_unary_expression pointer_expression",
        "update": "postfix_unary_expression inc_statement dec_statement",
        "conditional": "ternary_expression",
        "for": "enhanced_for_statement for_in_statement foreach_statement",
        "try": "try_with_resources_statement",
        "case": "switch_block_statement_group switch_section switch_case switch_rule expression_case",
        "name": "dotted_name scoped_identifier qualified_name",
        "items": "expression_list pattern_list left_assignment_list right_assignment_list",
    }
)
_SUFFIXES = ("_statement", "_expression", "_clause", "_declaration", "_definition", "_operator", "_modifier")
# These stand for their one child, where they have only one.
WRAPPERS = _kinds(
    """expression_statement parenthesized_expression parenthesized_statements expression_list argument
    global_statement local_declaration_statement variable_declarator dotted_name literal_element with_item
    with_clause as_pattern_target case_pattern pattern interpolation template_substitution block_body
    string_interpolation array_element_initializer visibility_modifier static_modifier modifier"""
)
# These stand for all their children.
GROUPS = _kinds("modifiers statement_list")
# In Go and Ruby, these follow their statement's header with no block around them.
CLAUSES = _kinds("expression_case type_case communication_case default_case when in_clause rescue")
# Keywords that say no more than the name of their unit.
IMPLIED = _kinds("def func function fn end foreach")


@cache
def unit_of(kind: str, language: str) -> str:
    """The syntactic unit of a kind of node: the one that the languages share, or else the grammar's word."""
    if kind == "attribute" and language == "python":
        return "FIELD"
    if kind in UNITS:
        return UNITS[kind]
    return next((kind.removesuffix(suffix) for suffix in _SUFFIXES if kind.endswith(suffix)), kind)
