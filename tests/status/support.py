"""A daemon that serves its metrics."""

import http.client
import json
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from tests.rigs.daemon import Milterd
from tests.rigs.machine import LOOPBACK, free_port


class Monitored(Milterd):
    def __init__(self, store, config=None, workers=1):
        self.port = free_port()
        super().__init__(store, {"metrics": {"listen": f"{LOOPBACK}:{self.port}"}} | (config or {}), workers)

    def get(self, path):
        with closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=60)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def health(self):
        status, body = self.get("/health")
        return status, json.loads(body)

    def metrics(self):
        """By name without its prefix, followed by any label values."""
        return {
            " ".join([sample.name.removeprefix("milterd_"), *sample.labels.values()]): sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
        }

    def wait_for_metrics(self, wanted):
        def all_there():
            metrics = self.metrics()
            return wanted.items() <= metrics.items() and metrics

        return self.wait_until(all_there, f"the metrics {wanted}")
