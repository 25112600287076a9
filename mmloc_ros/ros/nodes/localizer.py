"""The localizer: a lifecycle node around `pipeline.localizer`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from std_msgs.msg import String
from std_srvs.srv import Empty, Trigger

from mmloc_ros.core.diagnostics import Fault, FaultKind
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import Settings
from mmloc_ros.core.site import Site
from mmloc_ros.io.messages import SITE
from mmloc_ros.io.site_file import find_site, format_site, parse_site
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.ros import topics
from mmloc_ros.ros.diagnostics import DiagnosticsReporter
from mmloc_ros.ros.file_parameters import load_initial_model
from mmloc_ros.ros.localizer.adapter import LocalizerAdapter
from mmloc_ros.ros.localizer.lifecycle import guard_transitions
from mmloc_ros.ros.options import LocalizerOptions
from mmloc_ros.ros.parameters import Parameters
from mmloc_ros.srv import ModelFile


class LocalizerNode(LifecycleNode):
    """Configuring reads the site and the model; only an active node localizes."""

    def __init__(self, name: str, **node_options: Any) -> None:
        super().__init__(name, **node_options)
        parameters = Parameters(self)
        self._settings = parameters.declare_group(Settings)
        self._reporter = DiagnosticsReporter(self)
        self._adapter = adapter = LocalizerAdapter(
            self, parameters, self._reporter, self._settings.alert_limit_m
        )
        parameters.watch_group(LocalizerOptions, self._update_options)
        self._mapping_executor = ThreadPoolExecutor(1)
        self._site_yaml: str | None = None
        self._is_configured = False
        if adapter.options.site:
            self._site_publisher = topics.create_publisher(self, SITE, topics.make_latched_qos())
        else:
            topics.create_subscription(self, SITE, self._on_site, topics.make_latched_qos())
        self._add_service(ModelFile, "mmloc/save_model", adapter.save_model)
        self._add_service(ModelFile, "mmloc/load_model", adapter.load_model)
        self._add_service(Trigger, "mmloc/relocalize", adapter.relocalize)
        self._add_service(Empty, "reinitialize_global_localization", adapter.relocalize)
        guard_transitions(self)
        if adapter.options.autostart:
            self._create_localizer()  # Outside a transition, so that bad input ends the process.
            self.trigger_configure()
            self.trigger_activate()

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        if not self._is_configured:
            with self._reporter.catch_errors(FaultKind.CONFIGURATION, "cannot configure"):
                self._create_localizer()
        if self._is_configured:
            return TransitionCallbackReturn.SUCCESS
        return TransitionCallbackReturn.FAILURE

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        self._adapter.set_active(True)
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        self._adapter.set_active(False)
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        self._adapter.set_active(False)
        self._is_configured = False
        with self._reporter.catch_errors(FaultKind.MODEL_SAVING, "saving the model failed"):
            self._adapter.set_localizer(None)
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> TransitionCallbackReturn:
        return self.on_cleanup(state)

    def close(self) -> None:
        """Log the findings that stand, and save the model if `save_model` is set."""
        self._adapter.log_final_findings()
        self._adapter.set_localizer(None)

    def _create_localizer(self) -> None:
        options = self._adapter.options
        model = load_initial_model(options)
        if options.site:
            site = find_site(options.site)
            self._site_publisher.publish(String(data=format_site(site)))
        elif self._site_yaml is not None:
            site = parse_site(self._site_yaml, SITE.name)
        else:
            site = model.site if model else Site()
        if options.site or self._site_yaml is not None or not options.wait_for_site:
            localizer = Localizer(site, self._settings, model=model, jobs=self._mapping_executor)
            self._adapter.set_localizer(localizer)
        self._is_configured = True

    def _on_site(self, message: Any) -> None:
        """Restart with a new site, unless a pose has been published: its frame must not change."""
        if message.data == self._site_yaml:
            return
        if self._adapter.has_localized:
            text = f"{SITE.name} came after the first pose and is ignored; see wait_for_site"
            self._reporter.report_fault(Fault(FaultKind.SITE), text)
            return
        context = f"{SITE.name} is rejected"
        with self._reporter.catch_errors(FaultKind.SITE, context):
            parse_site(message.data, SITE.name)
            self._site_yaml = message.data
        if not self._is_configured or self._site_yaml != message.data:
            return
        if self._adapter.options.wait_for_site:
            self._create_localizer()  # The site is required, so bad input ends the process.
        else:
            with self._reporter.catch_errors(FaultKind.SITE, context):
                self._create_localizer()

    def _update_options(self, changes: dict[str, Any]) -> None:
        self._adapter.options = replace(self._adapter.options, **changes)

    def _add_service(
        self, service_type: Any, name: str, handler: Callable[[Localizer, Any], str]
    ) -> None:
        """Create a service. `handler` returns the response's message or raises `InputError`."""

        def respond(request: Any, response: Any) -> Any:
            try:
                if not (localizer := self._adapter.localizer):
                    raise InputError("the localizer is not configured")
                success, message = True, handler(localizer, request)
            except InputError as error:
                success, message = False, str(error)
            self.get_logger().info(f"{name}: {message}")
            if service_type is Empty:
                return response
            return service_type.Response(success=success, message=message)

        self.create_service(service_type, name, respond)


NODE = LocalizerNode
