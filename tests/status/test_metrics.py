"""The metrics and the health check of a running daemon, and the alert rules, checked by Prometheus's own promtool."""

import os
import re
import signal
from pathlib import Path

import yaml

from tests import made_up
from tests.rigs.machine import CHECKOUT, LOOPBACK, free_port, need_program, output_of
from tests.rigs.postgresql import PostgreSQL
from tests.rigs.processes import freeze
from tests.status.support import Monitored

ALERTS = CHECKOUT / "config/alerts.yml"
SPAM, HAM = made_up.case("00-base-spam"), made_up.case("00-base-ham")


def test_metrics_are_summed_over_the_workers_and_follow_the_site(trained_store):
    holding = {"policy": {"quarantine_at": 49}, "quarantine": {"smtp": f"{LOOPBACK}:{free_port()}"}}
    with Monitored(trained_store, holding, workers=2) as milter:
        for _ in range(10):
            milter.send(HAM.read_bytes())
            milter.send(SPAM.read_bytes(), recipients=["postmaster@example.test"])
        milter.send(made_up.GTUBE)
        milter.send(HAM.read_bytes(), auth="bob")
        milter.run("learn", "--spam", SPAM)
        milter.config_path.write_text("no: such setting")
        milter.signal(signal.SIGHUP)

        counts = {"pass": 10, "tag": 10, "hold": 1, "skip": 1, "unscanned": 0}
        metrics = milter.wait_for_metrics(
            {f"messages_total {action}": count for action, count in counts.items()}
            | {"scan_seconds_count": 22, "scan_seconds_bucket +Inf": 22, "reload_failures_total": 1}
            | {"samples spam": 201, "corrections": 1, "quarantine_messages": 1, "ready": 1, "answering": 1}
        )
        assert metrics["quarantine_bytes"] >= len(made_up.GTUBE)
        assert metrics["quarantine_host_bytes"] >= len(made_up.GTUBE)
        assert 0 < metrics["model_age_seconds"] < 3600
        assert milter.health()[0] == 200
        assert milter.get("/elsewhere")[0] == 404


def test_an_untrained_daemon_is_healthy_until_it_is_unreachable(tmp_path):
    with Monitored(tmp_path / "store") as milter:
        milter.wait_for_metrics({"database_up": 1, "answering": 1, "ready": 1})
        assert milter.health()[0] == 200
        Path(milter.address).unlink()
        status, health = milter.health()
        assert (status, health["answering"]) == (503, False)


def test_a_daemon_whose_model_cannot_be_read_is_unhealthy(trained_store):
    with Monitored(trained_store) as milter:
        milter.wait_for_metrics({"ready": 1})
        (trained_store / "current/vector.npy").unlink()
        milter.wait_for_metrics({"ready": 0, "answering": 1})
        assert milter.health()[0] == 503


def test_a_frozen_or_stopped_database_is_reported_and_the_daemon_stays_healthy(trained_store):
    with PostgreSQL() as server, Monitored(trained_store, {"database": server.url}) as milter:
        milter.wait_for_metrics({"database_up": 1})
        freeze([server.process.pid])  # First, so that no process comes or goes.
        freeze(server.pids)  # Each has a group of its own.
        try:
            milter.wait_for_metrics({"database_up": 0, "answering": 1})
        finally:
            for pid in reversed(server.pids):
                os.kill(pid, signal.SIGCONT)
        milter.wait_for_metrics({"database_up": 1})
        server.stop()
        assert "samples spam" not in milter.wait_for_metrics({"database_up": 0})
        assert milter.health() == (200, {"healthy": True, "answering": True, "ready": True, "database": False})


def test_promtool_accepts_the_metrics_and_the_rules_and_manual_name_real_ones(trained_store):
    promtool = need_program("promtool", "prometheus")
    with Monitored(trained_store) as milter:
        milter.wait_for_metrics({"database_up": 1})
        text = milter.wait_until(lambda: "milterd_samples" in (page := milter.get("/metrics")[1]) and page, "a page")
    output_of(promtool, "check", "metrics", input=text)
    assert "SUCCESS" in output_of(promtool, "check", "rules", ALERTS)
    assert set(re.findall(r"milterd_\w+", ALERTS.read_text())) <= set(re.findall(r"milterd_\w+", text))
    documented = set(re.findall(r"`(milterd_\w+)", (CHECKOUT / "docs/operations.md").read_text()))
    assert documented == set(re.findall(r"# TYPE (\w+)", text))


def test_alerts_fire_on_faults_and_not_on_a_sound_host(tmp_path):
    series = {
        'up{job="milterd", instance="sound"}': "1x600",
        'milterd_messages_total{instance="sound", action="pass"}': "0+1x600",
        'milterd_messages_total{instance="sound", action="unscanned"}': "0x600",
        'milterd_quarantine_bytes{instance="sound"}': "100x600",  # That is the whole site's, with the full host's.
        'milterd_quarantine_host_bytes{instance="sound"}': "10x600",
        'milterd_quarantine_limit_bytes{instance="sound"}': "100x600",
        'milterd_messages_total{instance="sound", action="skip"}': "0+5x600",
        'milterd_messages_total{instance="proxied", action="skip"}': "0+1x600",
        'milterd_messages_total{instance="proxied", action="tag"}': "0x300 1x300",
        'up{job="milterd", instance="down"}': "0x600",
        'milterd_messages_total{instance="idle", action="pass"}': "7x600",
        'milterd_messages_total{instance="faulty", action="unscanned"}': "0+1x600",
        'milterd_quarantine_host_bytes{instance="full"}': "90x600",
        'milterd_quarantine_limit_bytes{instance="full"}': "100x600",
    }
    firing = {"down": "Down", "idle": "SeesNoMail", "faulty": "MailUnscanned", "full": "QuarantineFilling"}
    firing["proxied"] = "SkipsAllMail"
    check = {
        "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
        "eval_time": "8h",
        "exp_samples": [
            {"labels": f'{{alertname="Milterd{name}", instance="{host}"}}', "value": 1} for host, name in firing.items()
        ],
    }
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    plan = {
        "rule_files": [str(ALERTS)],
        "tests": [{"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}],
    }
    (tmp_path / "plan.yml").write_text(yaml.safe_dump(plan))
    assert "SUCCESS" in output_of(need_program("promtool", "prometheus"), "test", "rules", tmp_path / "plan.yml")
