from workloads.workload_base import RandnWorkload


class SoftmaxWorkload(RandnWorkload):
    """Logits."""
