"""Each language's keywords. Java and C# have the words that CodeXGLUE's evaluator weights."""

_WORDS = {
    "python": """
        False None True and as assert async await break case class continue def del elif else except finally
        for from global if import in is lambda match nonlocal not or pass raise return try type while with
        yield
    """,
    "java": """
        abstract assert boolean break byte case catch char class const continue default do double else enum
        extends final finally float for goto if implements import instanceof int interface long native new
        package private protected public return short static strictfp super switch synchronized this throw
        throws transient try void volatile while
    """,
    "c": """
        auto break case char const continue default do double else enum extern float for goto if inline int
        long register restrict return short signed sizeof static struct switch typedef union unsigned void
        volatile while
    """,
    "c_sharp": """
        abstract add alias as ascending async await base bool break by byte case catch char checked class
        const continue decimal default delegate descending do double dynamic else enum equals event explicit
        extern false finally fixed float for foreach from get global goto group if implicit in int interface
        internal into is join let lock long nameof namespace new notnull null object on operator orderby out
        override params partial private protected public readonly ref remove return sbyte sealed select set
        short sizeof stackalloc static string struct switch this throw true try typeof uint ulong unchecked
        unmanaged unsafe ushort using value var virtual void volatile when where while yield
    """,
    "go": """
        break case chan const continue default defer else fallthrough false for func go goto if import
        interface map package range return select struct switch true type var
    """,
    "javascript": """
        await break case catch class const continue debugger default delete do else enum export extends
        false finally for function if implements import in instanceof interface let new null package private
        protected public return static super switch this throw true try typeof var void while with yield
    """,
    "php": """
        __halt_compiler abstract and array as break callable case catch class clone const continue declare
        default die do echo else elseif empty enddeclare endfor endforeach endif endswitch endwhile eval
        exit extends final finally fn for foreach function global goto if implements include include_once
        instanceof insteadof interface isset list match namespace new or print private protected public
        readonly require require_once return static switch throw trait try unset use var while xor yield
    """,
    "ruby": """
        BEGIN END __ENCODING__ __FILE__ __LINE__ alias and begin break case class def defined? do else elsif
        end ensure false for if in module next nil not or redo rescue retry return self super then true
        undef unless until when while yield
    """,
}
KEYWORDS = {language: frozenset(words.split()) for language, words in _WORDS.items()}
