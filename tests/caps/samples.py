"""Code for the CAPS tests."""

from pathlib import Path

# The same function in each language: a loop, a branch with an else, and a variable called `total`.
SUMS = {
    "python": """def add(items):
    total = 0  # so far
    for item in items:
        if item > 0:
            total += item
        else:
            log("skipped")
    return total
""",
    "java": """int add(int[] items) {
    int total = 0; // so far
    for (int item : items) {
        if (item > 0) {
            total += item;
        } else {
            log("skipped");
        }
    }
    return total;
}
""",
    "c": """int add(int *items, int n) {
    int total = 0; // so far
    for (int i = 0; i < n; i++) {
        int item = items[i];
        if (item > 0) {
            total += item;
        } else {
            log("skipped");
        }
    }
    return total;
}
""",
    "c_sharp": """public int Add(int[] items) {
    int total = 0; // so far
    foreach (int item in items) {
        if (item > 0) {
            total += item;
        } else {
            log("skipped");
        }
    }
    return total;
}
""",
    "go": """func add(items []int) int {
    var total int = 0 // so far
    for _, item := range items {
        if item > 0 {
            total += item
        } else {
            log("skipped")
        }
    }
    return total
}
""",
    "typescript": """function add(items: number[]) {
    let total: number = 0; // so far
    for (const item of items) {
        if (item > 0) {
            total += item;
        } else {
            log("skipped");
        }
    }
    return total;
}
""",
    "cpp": """int add(Items &items) {
    int total = 0; // so far
    for (auto item : items) {
        if (item > 0) {
            total += item;
        } else {
            log("skipped");
        }
    }
    return total;
}
""",
    "rust": """fn add(items: &[i32]) -> i32 {
    let mut total: i32 = 0; // so far
    for item in items {
        if item > 0 {
            total += item;
        } else {
            log("skipped");
        }
    }
    return total;
}
""",
    "javascript": """function add(items) {
    let total = 0; // so far
    for (const item of items) {
        if (item > 0) {
            total += item;
        } else {
            log("skipped");
        }
    }
    return total;
}
""",
    "php": """function add($items) {
    $total = 0; // so far
    foreach ($items as $item) {
        if ($item > 0) {
            $total += $item;
        } else {
            log("skipped");
        }
    }
    return $total;
}
""",
    "ruby": """def add(items)
  total = 0 # so far
  for item in items
    if item > 0
      total += item
    else
      log("skipped")
    end
  end
  return total
end
""",
}


def forms(language):
    """A file with every form of statement and expression of Python or Java."""
    return (Path(__file__).parent / "forms" / f"{language}.txt").read_text()


def python_function(number):
    return f"def f{number}(a):\n    b = a + {number}\n    return b\n"


def write_project(folder, files=10, functions=2):
    """Small Python and Java files, all of whose functions differ."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in range(files):
        numbers = range(file * functions, (file + 1) * functions)
        (folder / f"m{file}.py").write_text("\n".join(map(python_function, numbers)))
        methods = "".join(f"  int f{number}(int a) {{ return a * {number}; }}\n" for number in numbers)
        (folder / f"M{file}.java").write_text(f"class M{file} {{\n{methods}}}\n")
    return folder
