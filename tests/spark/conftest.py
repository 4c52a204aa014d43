"""One Spark session for most of the tests, with two executor processes, on loopback alone."""

import sys
from contextlib import suppress

import psutil
import pytest
from pyspark.sql import SparkSession
from support.rank_cases import child_environment, expected

# Start-up is most of a test's JVM time, so the optimizing compiler would not pay.
LIGHT_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true"


@pytest.fixture(scope="session")
def loopback_settings(tmp_path_factory):
    """The environment and the settings that every session has."""
    expected(rounds=2)  # Fills Numba's cache once, rather than in every task.
    variables = child_environment() | {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "SPARK_LOCAL_DIRS": str(tmp_path_factory.mktemp("scratch")),
        "SPARK_SCALA_VERSION": "2.13",
        "PYSPARK_PYTHON": sys.executable,
    }
    return variables, {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.extraJavaOptions": LIGHT_JVM,
        "spark.executor.extraJavaOptions": LIGHT_JVM,
        "spark.executor.heartbeatInterval": "1s",
    }


@pytest.fixture(scope="session")
def spark(tmp_path_factory, loopback_settings):
    """Each executor is told that it has GPU 3, which the machine need not have."""
    folder = tmp_path_factory.mktemp("spark")
    discovery = folder / "gpus.sh"
    discovery.write_text("""#!/bin/sh\necho '{"name": "gpu", "addresses": ["3"]}'\n""")
    discovery.chmod(0o755)
    variables, common = loopback_settings
    settings = common | {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "200",
        "spark.stage.maxConsecutiveAttempts": "2",
        "spark.worker.resource.gpu.discoveryScript": str(discovery),
        **{f"spark.{role}.resource.gpu.amount": "1" for role in ("worker", "executor", "task")},
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        session = SparkSession.builder.config(map=settings).getOrCreate()
        try:
            session.range(2).count()
            assert listening_hosts() == {"127.0.0.1"}
            yield session
        finally:
            session.stop()
            session.sparkContext._gateway.proc.stdin.close()
            session.sparkContext._gateway.proc.wait(60)


def listening_hosts():
    hosts = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            hosts |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
    return hosts
