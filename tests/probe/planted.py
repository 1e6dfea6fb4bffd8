"""Ten ways for the stand-in chip to differ, and the probe and form that should find each."""

PLAN = {
    "misreadings": [
        {"op": "vsub", "dtypes": ["int16"] * 3, "becomes": "vadd"},
        {"op": "vmax", "dtypes": ["int32"] * 3, "becomes": "vmin"},
        {
            "op": "vcast",
            "dtypes": ["bfloat16", "int32"],
            "has": {"round_mode": "trunc"},
            "gets": {"round_mode": "rint"},
        },
        {
            "op": "vcmp",
            "dtypes": ["float16", "float16", "bool"],
            "has": {"cmp_mod": "le"},
            "gets": {"cmp_mod": "lt"},
        },
        {"op": "vshr", "dtypes": ["int32"] * 2, "gets": {"round": True}},
    ],
    "faults": [
        # As much as HF32 would cost.
        {"when": r"x: global float32\[32, 64\].*gemm", "do": "add", "amount": 0.01},
        {"when": r"int8.*vxor", "do": "refuse"},
        {"when": r"float32\[2, 3, 4, 16\]", "do": "die"},
        {"when": r"float16\[7, 37\]", "do": "hang"},
    ],
    "speeds": {"block": 3.4},
}
FOUND = {
    "vsub": ["vsub int16"],
    "vmax": ["vmax int32"],
    "vcast-bfloat16": ["vcast trunc bfloat16 to int32"],
    "vcmp-le": ["vcmp le float16"],
    "vshr": ["vshr scalar int32"],
    "gemm-float32": ["gemm float32"],
    "vxor": ["vxor int8"],
    "copy-three-strides": ["a copy with three strided axes"],
    "gemm-ragged": ["a product of ragged tiles"],
    "speed-block": [""],
}


def differing(report):
    probes = (each for each in report["probes"] if each["status"] != "agrees")
    return {each["name"]: [found["form"] for found in each["differences"]] for each in probes}
