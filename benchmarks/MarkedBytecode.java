import com.sun.tools.javac.api.JavacTool;
import com.sun.tools.javac.code.Flags;
import com.sun.tools.javac.code.Kinds;
import com.sun.tools.javac.code.Symbol;
import com.sun.tools.javac.jvm.Code;
import com.sun.tools.javac.jvm.Gen;
import com.sun.tools.javac.tree.JCTree;
import com.sun.tools.javac.tree.TreeInfo;
import com.sun.tools.javac.tree.TreeMaker;
import com.sun.tools.javac.tree.TreeScanner;
import com.sun.tools.javac.util.Context;
import com.sun.source.util.TaskEvent;
import com.sun.source.util.TaskListener;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;

/**
 * Runs javac, and prints each method's bytecode with the source position of its loads and stores.
 *
 * <p>A class file has lines but no columns, so this watches javac's generator at work. The first argument is
 * a file that lists the sources, and the others are javac's. java_def_use_accuracy.py reads the output.
 */
public class MarkedBytecode {
    public static void main(String[] arguments) throws Exception {
        var tool = JavacTool.create();
        var files = tool.getStandardFileManager(null, null, StandardCharsets.UTF_8);
        var sources = files.getJavaFileObjectsFromStrings(Files.readAllLines(Path.of(arguments[0])));
        var options = List.of(arguments).subList(1, arguments.length);
        var context = new Context();
        Generator.install(context);
        var task = tool.getTask(null, files, null, options, null, sources, context);
        task.addTaskListener(new TaskListener() {
            @Override
            public void finished(TaskEvent event) {
                if (event.getKind() == TaskEvent.Kind.ANALYZE) {
                    for (JCTree type : ((JCTree.JCCompilationUnit) event.getCompilationUnit()).defs) {
                        if (type instanceof JCTree.JCClassDecl each && each.sym == event.getTypeElement()) {
                            new Names(TreeMaker.instance(context)).print(each);
                        }
                    }
                }
            }
        });
        System.exit(task.call() ? 0 : 1);
    }

    static Symbol.VarSymbol local(JCTree tree) {
        return TreeInfo.skipParens(tree) instanceof JCTree.JCIdent name
                && name.sym instanceof Symbol.VarSymbol variable
                && (variable.flags() & Flags.SYNTHETIC) == 0
                && (variable.owner.kind == Kinds.Kind.MTH || variable.owner.kind == Kinds.Kind.VAR)
                ? variable : null;
    }

    static void print(String kind, Symbol.ClassSymbol owner, Object... values) {
        var path = owner.outermostClass().sourcefile.getName();
        System.out.println(kind + "\t" + path + "\t" + Arrays.deepToString(values));
    }

    /** What the compiler takes each name of a local to mean, before it rewrites anything. */
    static class Names extends TreeScanner {
        final Map<Symbol, JCTree> owners = new HashMap<>();
        final List<Object> names = new ArrayList<>();
        JCTree function;
        int methods;
        final TreeMaker maker;

        Names(TreeMaker maker) {
            this.maker = maker;
        }

        void print(JCTree.JCClassDecl type) {
            scan(type);
            MarkedBytecode.print("names", type.sym, methods, names);
        }

        @Override
        public void scan(JCTree tree) {
            JCTree outer = function;
            if (tree instanceof JCTree.JCMethodDecl method) {
                if ((method.mods.flags & Flags.GENERATEDCONSTR) != 0) {
                    return;
                }
                methods += method.body == null ? 0 : 1;
            }
            if (tree instanceof JCTree.JCMethodDecl || tree instanceof JCTree.JCLambda
                    || tree instanceof JCTree.JCClassDecl) {
                function = tree;
            } else if (tree instanceof JCTree.JCVariableDecl declaration) {
                owners.put(declaration.sym, function);
            } else if (tree instanceof JCTree.JCIdent && owners.containsKey(local(tree))) {
                var variable = local(tree);
                boolean isCaptured = owners.get(variable) != function;
                names.add(List.of(tree.pos, variable.pos, isCaptured, variable.getConstValue() != null));
            }
            super.scan(tree);
            function = outer;
        }

        @Override
        public void visitTypeTest(JCTree.JCInstanceOf tree) {
            // Without a cast, the name in `x instanceof T t` is rewritten and loses its position.
            tree.expr = maker.at(tree.pos).TypeCast(tree.expr.type, tree.expr);
            super.visitTypeTest(tree);
        }

        @Override
        public void visitLambda(JCTree.JCLambda tree) {
            // The inherited method takes the body first.
            scan(tree.params);
            scan(tree.body);
        }
    }

    /** Notes where the code for each read and each assignment of a local begins. */
    static class Generator extends Gen {
        final Map<Code, List<Object>> reads = new HashMap<>(), writes = new HashMap<>();
        Symbol.MethodSymbol method;
        JCTree target;

        Generator(Context context) {
            super(context);
        }

        static void install(Context context) {
            context.put(genKey, (Context.Factory<Gen>) Generator::new);
        }

        @Override
        public void visitMethodDef(JCTree.JCMethodDecl tree) {
            method = tree.sym;
            super.visitMethodDef(tree);
            Code code = method.code;
            if (code != null && reads.containsKey(code)) {
                var bytes = '"' + HexFormat.of().formatHex(code.code, 0, code.cp) + '"';
                print("code", method.enclClass(), bytes, handlers(code), reads.get(code),
                        writes.getOrDefault(code, List.of()));
            }
            reads.clear();
            writes.clear();
        }

        static List<?> handlers(Code code) {
            try {
                var table = Code.class.getDeclaredField("catchInfo");
                table.setAccessible(true);
                var rows = ((Collection<?>) table.get(code)).stream();
                return rows.map(row -> new String((char[]) row).chars().boxed().toList()).toList();
            } catch (ReflectiveOperationException error) {
                throw new IllegalStateException("this javac keeps its exception table elsewhere", error);
            }
        }

        void mark(Map<Code, List<Object>> marks, JCTree name, Runnable generate) {
            var variable = local(name);
            int start = variable == null ? 0 : method.code.curCP();
            generate.run();
            if (variable != null && method.code.isAlive()) {
                var mark = List.of(start, variable.adr, TreeInfo.skipParens(name).pos);
                marks.computeIfAbsent(method.code, code -> new ArrayList<>()).add(mark);
            }
        }

        @Override
        public void visitIdent(JCTree.JCIdent tree) {
            if (tree == target) {
                target = null;
                super.visitIdent(tree);
            } else {
                mark(reads, tree, () -> super.visitIdent(tree));
            }
        }

        @Override
        public void visitAssign(JCTree.JCAssign tree) {
            target = local(tree.lhs) == null ? null : TreeInfo.skipParens(tree.lhs);
            mark(writes, tree.lhs, () -> super.visitAssign(tree));
        }

        @Override
        public void visitAssignop(JCTree.JCAssignOp tree) {
            mark(writes, tree.lhs, () -> super.visitAssignop(tree));
        }

        @Override
        public void visitUnary(JCTree.JCUnary tree) {
            if (tree.getTag().isIncOrDecUnaryOp()) {
                mark(writes, tree.arg, () -> super.visitUnary(tree));
            } else {
                super.visitUnary(tree);
            }
        }
    }
}
