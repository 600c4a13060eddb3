"""Runs the code that comes on each line of its input, and answers with the value of its last expression."""

import ast
import faulthandler
import json
import os
import signal
import sys
import traceback

# Code that hangs ends the process with every thread's stack, so the tests after it do not wait out their time too.
MOST_SECONDS = 400
faulthandler.register(signal.SIGALRM, chain=True)

answers, names = os.fdopen(3, "w"), {"__name__": "session"}
for line in sys.stdin:
    code, values = json.loads(line)
    names.update(values)
    signal.alarm(MOST_SECONDS)
    try:
        tree = ast.parse(code)
        last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.parse("None").body[0].value
        exec(compile(tree, "<test>", "exec"), names)
        answer = json.dumps({"value": eval(compile(ast.Expression(last), "<test>", "eval"), names)}, default=str)
    except Exception as error:
        answer = json.dumps({"error": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()})
    signal.alarm(0)
    print(answer, file=answers, flush=True)
