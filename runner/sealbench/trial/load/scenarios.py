"""A server's steps, one after another: lone runs, the points of curves, and searches."""

from dataclasses import dataclass, field, replace

from pydantic import JsonValue

from sealbench.model.errors import TrialError
from sealbench.model.http import HttpRequest
from sealbench.model.trial import SATURATED, Measurement
from sealbench.model.workload import Server
from sealbench.plan.steps import Step
from sealbench.runtimes.instance import Instance
from sealbench.tools.base import Endpoint, Reading, ToolParameters
from sealbench.tools.http_load import HttpParameters
from sealbench.tools.limit import Limit
from sealbench.tools.load import PacedParameters
from sealbench.trial.attempt import Attempt
from sealbench.trial.load.bottleneck import Sides
from sealbench.trial.load.driver import Driver
from sealbench.trial.load.search import Search
from sealbench.trial.probe import Prober, ProbeRequest, SilenceError


@dataclass
class Scenarios:
    attempt: Attempt
    server: Server
    instance: Instance
    prober: Prober
    # The curves that have a point.
    _begun: set[str] = field(default_factory=set)
    # Why nothing more can be measured, once a curve has gone past what the server survives.
    _ended: str = ""

    def run(self, step: Step) -> None:
        parameters = self.attempt.testbed.client_size.parameters(
            self.attempt.cell.load_name(step), step.tool_parameters
        )
        if self._ended:
            self._record(step, parameters, _absent(self._ended))
            return
        question = self._question(step, parameters)
        self.prober.check(question, self.instance)
        driver = self._driver(step, parameters, question)
        reading, failure = None, None
        try:
            reading = self._measure(step, driver, parameters)
        except TrialError as error:
            failure = error
        try:
            self.prober.check(question, self.instance)
        except TrialError as error:
            if isinstance(error, SilenceError) and step.curve in self._begun:
                self._ended = f"the curve ends at {step.name}, where the server stopped answering: {error}"
                self._record(step, parameters, _absent(self._ended, SATURATED))
                return
            failure = TrialError(f"after the run, {error}") if reading else failure
        if reading:
            self._record(step, parameters, reading)
        if failure:
            raise failure
        if step.curve:
            self._begun.add(step.curve)

    def sides(self, step: Step, parameters: ToolParameters, label: str) -> Sides | None:
        """How busy each side is under a run that is not recorded. A search runs at its peak."""
        question = self._question(step, parameters)
        self.prober.check(question, self.instance)
        return self._driver(step, parameters, question).run(parameters, label).sides

    def _measure(self, step: Step, driver: Driver, parameters: ToolParameters) -> Reading:
        label = f"{len(self.attempt.record.measurements)}-{step.name[:70]}"
        if not (isinstance(parameters, PacedParameters) and parameters.limit):
            reading = driver.measure(parameters, label)
            return reading.as_curve_point() if step.curve else reading

        def probe(rate: int | None) -> Reading:
            # Waits, too, for the server to work off what the last probe left queued.
            self.prober.check(driver.question, self.instance)
            paced = parameters.model_copy(update={"rate": rate})
            return driver.measure(paced, f"{label}.{rate or 'peak'}").as_curve_point()

        search = Search(Limit.parse(parameters.limit), probe, parameters.nearest_rate)
        reading = search.run()
        probes: list[JsonValue] = [
            {"rate": each.rate, "throughput": each.reading.value("throughput"), "latency": each.latency}
            for each in search.probes
        ]
        self.attempt.record.findings.details[f"probes of {step.name}"] = probes
        return reading

    def _question(self, step: Step, parameters: ToolParameters) -> ProbeRequest:
        """The probe for the path that is loaded, since a plan may have changed it."""
        scenarios = self.attempt.cell.workload.scenarios.values()
        own = step.scenario.probe or self.server.probe
        probes = [own, self.server.probe, *(each.probe for each in scenarios if each.probe)]
        loaded = [each for each, _ in parameters.mix] if isinstance(parameters, HttpParameters) else []
        chosen = next((probe for probe in probes if probe and probe.http in loaded), own)
        return ProbeRequest.for_server(self.server, chosen, self.attempt.packaged.root)

    def _driver(self, step: Step, parameters: ToolParameters, question: ProbeRequest) -> Driver:
        body_bytes = None
        if isinstance(parameters, HttpParameters):
            sizes = {self._body_bytes(request, question) for request, _ in parameters.mix}
            body_bytes = sizes.pop() if len(sizes) == 1 else None
        port = self.server.tls_port if parameters.uses_tls else None
        emulated = self.instance.accelerator == "tcg"
        endpoint = Endpoint(self.prober.address, port or self.prober.port, body_bytes, emulated)
        assert step.tool
        return Driver(self.attempt, self.server, self.instance, self.prober, question, step.tool, endpoint)

    def _body_bytes(self, request: HttpRequest, question: ProbeRequest) -> int | None:
        is_known = question.http == request and question.answer is not None
        return len(question.answer or b"") if is_known else self.prober.body_bytes(request)

    def _record(self, step: Step, parameters: ToolParameters, reading: Reading) -> None:
        assert step.tool
        described = {
            "tool": step.scenario.tool,
            "tool_version": self.attempt.testbed.client.tools[step.tool.key].version,
            "parameters": parameters.for_record(),
        }
        measurement = reading.measurement.model_copy(update=described)
        self.attempt.record.add(step.name, replace(reading, measurement=measurement))


def _absent(reason: str, *flags: str) -> Reading:
    return Reading(Measurement(scenario="", flags=flags, absent={"throughput": reason}))
