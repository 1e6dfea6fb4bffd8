"""Runs the example scripts of a tile-ai/tilelang checkout under `translate`, at smaller sizes.

    python benchmarks/translation.py TILELANG_CHECKOUT [PATTERN...]

The scripts are copied, and only integers outside their kernels change. One line is printed for
each: whether it passed on lowered kernels, or else the first cause that `translate` names.
"""

import argparse
import ast
import collections
import fnmatch
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

# The most that a number of this name may be.
LIMITS = {
    r"b|batch|batch_size": 2,
    r"h|heads|q_heads|h_q": 16,
    r"[mnks]|skv|seq\w*|\w*seqlen|\w+_ctx|n_kv|d_hidden|d_expert": 256,
    r"topk|repeat": 64,
}
# Where a script's sizes are tied to each other: by name, or by value where they have none.
EXCEPTIONS = {
    "attention_sink/*varlen*": {"groups": 4},
    # It has a fragment of `heads` elements, which it indexes by row.
    "attention_sink/*bwd_bhsd*": {"h": 64, "n_ctx": 128},
    "deepseek_mla/example_mla_decode.py": {"kv_ctx": 8192},
    "deepseek_v32/*indexer*": {"s": 512, "skv": 2048},
    "block_causal_attention/*": {512: 128, 1024: 256},
    "blocksparse_attention/*paged*": {"num_pages": 8},
    "cast/*group*": {2048: 64, 6144: 192},
    "convolution/*": {"n": 2, "h": 16, "w": 16},
    "deepseek_deepgemm/*": {1024: 256, 8192: 256},
    "deepseek_mhc/*bwd*": {8192: 64, "repeat": 512},
    "deepseek_mhc/*p[or]*": {
        "h": 1280,
        4096: 64,
        512: 32,
        1024: 32,
        2048: 32,
        8192: 32,
        2560: 1280,
        7168: 1280,
    },
    "deepseek_mla/*": {"heads": 64, "h_q": 64},
    "dsa_hisa/*": {4096: 256, 8192: 256, 16384: 256, 32768: 256, 65536: 256, 131072: 256},
    "dsa_sparse_finetune/*": {1023: 127},
    "gemm/example_gemm.py": {"m": 1024, "n": 1024, "k": 1024},
    "gemm_fp8/*": {8192: 256, 1024: 256},
    "gemm_streamk/*": {"n": 1024, "k": 512},
    "gemv/*": {"n": 1024, "k": 1024},
    "hadamard_transform/*": {"dim": 1024},
    "norm/*": {8192: 512, 4096: 64},
    "topk/*": {"m": 320},
    "warp_specialize/*flashmla*": {"heads": 64},
}


def numbers(node, name=None):
    """Each whole number outside a decorated function, with the name that it is given."""
    match node:
        case ast.Constant(int()) | ast.BinOp(ast.Constant(int()), ast.Mult(), ast.Constant(int())):
            yield name, node
        case ast.FunctionDef(decorator_list=[_, *_]):
            pass
        case ast.Assign([ast.Name(name)], value) | ast.keyword(str(name), value) if (
            name != "default"
        ):
            yield from numbers(value, name)
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            for target, value in zip(targets, values, strict=False):
                yield from numbers(value, ast.unparse(target))
        case ast.Call(ast.Attribute(attr="add_argument"), [ast.Constant(flag), *_], keywords):
            for keyword in keywords:
                yield from numbers(keyword.value, flag.lstrip("-"))
        case ast.arguments(args=names, defaults=values):
            for argument, value in zip(names[::-1], values[::-1], strict=False):
                yield from numbers(value, argument.arg)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from numbers(child)


def shrink(file, relative):
    limits = {}
    for pattern, exceptions in EXCEPTIONS.items():
        limits |= exceptions if fnmatch.fnmatch(relative, pattern) else {}
    lines = file.read_bytes().splitlines(keepends=True)
    found = [(name and name.lower(), node) for name, node in numbers(ast.parse(file.read_bytes()))]
    for name, node in sorted(found, key=lambda each: -each[1].col_offset):
        value = node.left.value * node.right.value if isinstance(node, ast.BinOp) else node.value
        general = (most for names, most in LIMITS.items() if re.fullmatch(names, name or ""))
        most = limits.get(name) or limits.get(value) or next(general, value)
        if value > most:
            line = lines[node.lineno - 1]
            lines[node.lineno - 1] = b"%s%d%s" % (
                line[: node.col_offset],
                most,
                line[node.end_col_offset :],
            )
    file.write_bytes(b"".join(lines))


def translated(script, out, seconds):
    command = ["tileops-port", "translate", "--json", "--out", out, script]
    with subprocess.Popen(
        command,
        cwd=script.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            report, log = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGINT)
            report, log = process.communicate()
    (out / "log.txt").write_text(log)
    return json.loads(report), bool(re.search(r'File ".*/tileops/', log))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seconds", type=float, default=120, help="for each script")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the copies and what is made of them"
    )
    options = parser.parse_args()
    tally = collections.Counter()
    with tempfile.TemporaryDirectory() as temporary:
        work = options.keep or Path(temporary)
        examples = shutil.copytree(
            options.checkout / "examples", work / "examples", dirs_exist_ok=True
        )
        files = {str(file.relative_to(examples)): file for file in sorted(examples.rglob("*.py"))}
        for name, file in files.items():
            if any(Path(p).parts[0] in ("*", Path(name).parts[0]) for p in options.patterns):
                shrink(file, name)
        for name, file in files.items():
            text, start = file.read_text(), time.monotonic()
            is_script = (
                "__main__" in text and "T.Kernel" in text and not file.name.startswith("test_")
            )
            if not is_script or not any(fnmatch.fnmatch(name, p) for p in options.patterns):
                continue
            report, has_traceback = translated(file, work / "out" / name, options.seconds)
            kernels = report["kernels"]
            found = [d for each in (*kernels, report) for d in each["diagnostics"]]
            errors = [d for d in found if d["severity"] == "error"]
            verdict = "traceback" if has_traceback else errors[0]["code"] if errors else "passed"
            tally[verdict] += 1
            cause = f"line {errors[0]['line']}: {errors[0]['message'][:150]}" if errors else ""
            count = f"{sum(each['status'] == 'ok' for each in kernels)}/{len(kernels)}"
            print(f"{verdict:9} {name} {count} {time.monotonic() - start:.0f}s {cause}", flush=True)
    print(dict(tally.most_common()))


if __name__ == "__main__":
    main()
