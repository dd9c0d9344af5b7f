"""What the kinds of node that grammars share mean to the targets. Each language's module has its own."""

from functools import cache

from peft_struct.analysis.languages import vocabulary_of
from peft_struct.analysis.rules import words
from peft_struct.analysis.vocabulary import Vocabulary, grouped

_SHARED = Vocabulary(
    punctuation=words("( ) [ ] { } [[ ]] , ; . ... : :: @ \\ ${ #{ #[ \\{ </ /> # ` %w( %i( ?>"),
    literals=grouped(
        {
            "int": "integer",
            "float": "float",
            "bool": "true false",
            "null": "null null_literal nil",
            "char": "character character_literal",
            "string": "string string_literal raw_string_literal heredoc_body",
            "regex": "regex",
            "text": "preproc_arg",
        }
    ),
    literal_text=words("integer float character string_content string_fragment escape_sequence heredoc_end"),
    open_ended=words("heredoc_body preproc_arg"),
    operations=words("ternary_expression conditional_expression binary_expression range"),
    bracketing=words("type_arguments type_parameter_list function_definition member_access_expression"),
    value_names=words("identifier"),
    name_holders=words(
        """alias qualified_name labeled_statement break_statement continue_statement goto_statement
        decorator import_declaration undef"""
    ),
    types=words("type type_identifier"),
    units=grouped(
        {
            "function": """function_definition function_declaration method_declaration method
            constructor_declaration""",
            "lambda": "lambda lambda_expression arrow_function",
            "params": "formal_parameters parameter_list lambda_parameters",
            "param": "parameter parameter_declaration",
            "block": "block compound_statement class_body declaration_list switch_block switch_body do",
            "declare": "declaration variable_declaration field_declaration",
            "assign": "assignment assignment_expression augmented_assignment_expression variable_declarator",
            "CALL": "call call_expression",
            "FIELD": "member_access_expression",
            "args": "argument_list arguments",
            "index": "subscript_expression",
            "new": "object_creation_expression",
            "conditional": "ternary_expression",
            "for": "foreach_statement",
            "name": "qualified_name",
            "items": "expression_list",
        }
    ),
    wrappers=words(
        """interpolation variable_declarator expression_list expression_statement parenthesized_expression
        argument global_statement pattern"""
    ),
    clauses=words("when"),
    implied=words("def function end foreach"),
)
NAME_FIELDS = words("name field attribute property method function constructor label alias scope")
TYPE_FIELDS = words("type return_type returns result")
_SUFFIXES = ("_statement", "_expression", "_clause", "_declaration", "_definition", "_operator", "_modifier")


@cache
def kinds_of(language: str) -> Vocabulary:
    return _SHARED | vocabulary_of(language)


@cache
def unit_of(kind: str, language: str) -> str:
    """The syntactic unit of a kind of node: the one that the languages share, or else the grammar's word."""
    if unit := kinds_of(language).units.get(kind):
        return unit
    return next((kind.removesuffix(suffix) for suffix in _SUFFIXES if kind.endswith(suffix)), kind)
