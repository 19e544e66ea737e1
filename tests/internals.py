"""The parts of the engine behind a `MekikApp`, for tests that look inside it."""

from mekik_django.app import service_of
from mekik_django.engine.worker.serving import worker_for


def storage_of(app):
    return service_of(app).app.storage


def worker_of(app):
    return worker_for(service_of(app).app)
