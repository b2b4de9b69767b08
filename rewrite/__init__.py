"""Terms and rewriting. It knows expressions, and nothing of targets, functions or files to compile.

In: pure bit-vector terms, facts about their leaves, and rules (`rules/`, in the language of `rule.py`).
Out: equal terms, by greedy rewriting (`legalize.py`, `simplify.py`), or by saturating an e-graph
(`egraph.py`) and extracting the cheapest DAG from it (`extract.py`, `ilp.py`).

Terms are interned and every operator is total, so a rule is a plain equality. Each rule comes down to
claims (`claim.py`) that `verify` proves. Limits are counts, so a result is the same on every run.
"""
