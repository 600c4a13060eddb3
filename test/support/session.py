"""Runs the code that comes on each line of its input, and answers with the value of its last expression."""

import ast
import json
import os
import sys
import traceback

answers, names = os.fdopen(3, "w"), {"__name__": "session"}
for line in sys.stdin:
    code, values = json.loads(line)
    names.update(values)
    try:
        tree = ast.parse(code)
        last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.parse("None").body[0].value
        exec(compile(tree, "<test>", "exec"), names)
        answer = json.dumps({"value": eval(compile(ast.Expression(last), "<test>", "eval"), names)}, default=str)
    except Exception as error:
        answer = json.dumps({"error": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()})
    print(answer, file=answers, flush=True)
