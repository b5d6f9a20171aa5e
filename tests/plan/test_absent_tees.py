"""Which targets a host leaves out of a plan that names several TEEs."""

from sealbench.model.target import Target
from sealbench.plan.absent_tees import targets_left_out


def left_out(targets, refused):
    def obstacle(target):
        return "refused" if str(target) in refused.split() else None

    return {str(target) for target in targets_left_out(map(Target.parse, targets.split()), obstacle)}


def test_an_absent_tee_goes_with_the_twins_that_only_it_needs():
    targets = "native vm vm+swiotlb vm+vhost vm:snp vm:tdx vm:tdx+vhost"
    assert left_out(targets, "vm:tdx vm:tdx+vhost") == {"vm:tdx", "vm:tdx+vhost", "vm+vhost"}


def test_a_refused_target_of_a_working_tee_stays_to_be_refused():
    assert left_out("vm:snp vm:snp+vhost vm:tdx", "vm:snp+vhost vm:tdx") == {"vm:tdx"}


def test_a_host_without_any_of_the_tees_leaves_nothing_out():
    targets = "vm:snp@a vm:tdx@a vm:snp@b vm:tdx@b"
    assert left_out(targets, "vm:tdx@a vm:snp@b vm:tdx@b") == {"vm:tdx@a"}
