"""The demo's settings, for tests and for the servers that tests start.

MEKIK_TEST_SETTINGS is a JSON object of settings that replace these.
"""

import json
import os

from demo_project.settings import *  # noqa: F403
from demo_project.settings import STORAGES

MEKIK = {}
# No test reaches a live model, whatever the environment holds.
ANTHROPIC_API_KEY = ""
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "loggers": {"mekik_django": {"handlers": ["console"], "level": "INFO"}},
}
# No test leaves an attachment in the demo's folder.
if _folder := os.environ.get("MEKIK_TEST_FOLDER"):
    STORAGES = {**STORAGES, "mekik": {**STORAGES["mekik"], "OPTIONS": {"location": f"{_folder}/attachments"}}}
else:
    STORAGES = {**STORAGES, "mekik": {"BACKEND": "django.core.files.storage.InMemoryStorage"}}

globals().update(json.loads(os.environ.get("MEKIK_TEST_SETTINGS", "{}")))
