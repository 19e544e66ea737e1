import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import mekik_django.models.conversations


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Conversation",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("app", models.CharField(max_length=100)),
                (
                    "owner_kind",
                    models.CharField(
                        choices=[
                            ("user", "Django user"),
                            ("verified", "verified id"),
                            ("asserted", "anonymous"),
                        ],
                        max_length=8,
                    ),
                ),
                ("owner_id", models.CharField(max_length=200)),
                ("title", models.CharField(blank=True, max_length=120)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("idle", "idle"),
                            ("running", "running"),
                            ("paused", "paused"),
                            ("failed", "failed"),
                        ],
                        default="idle",
                        max_length=8,
                    ),
                ),
                ("last_seq", models.BigIntegerField(default=0)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "updated_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, verbose_name="last activity"
                    ),
                ),
                ("revision", models.BigIntegerField(default=0)),
                ("turn_number", models.IntegerField(default=0)),
                ("task_id", models.CharField(blank=True, max_length=64)),
                ("holder", models.CharField(blank=True, max_length=64)),
                ("due", models.BigIntegerField(blank=True, db_index=True, null=True)),
                ("attempts", models.IntegerField(default=0)),
                ("writes", models.BigIntegerField(default=0)),
                ("begun", models.BooleanField(default=False)),
                ("abort_requested", models.BooleanField(default=False)),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="mekik_conversations",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "conversation",
                "verbose_name_plural": "conversations",
            },
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("document", models.TextField()),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="checkpoints",
                        to="mekik_django.conversation",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="A2aTask",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("app", models.CharField(max_length=100)),
                ("owner_key", models.CharField(max_length=64)),
                ("status", models.CharField(max_length=16)),
                ("updated", models.BigIntegerField()),
                ("document", models.TextField()),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tasks",
                        to="mekik_django.conversation",
                    ),
                ),
            ],
            options={
                "verbose_name": "A2A task",
                "indexes": [models.Index(fields=["owner_key", "updated"], name="mekik_task_list")],
            },
        ),
        migrations.CreateModel(
            name="FrameBatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("last_seq", models.BigIntegerField()),
                ("revision", models.BigIntegerField()),
                ("lines", models.TextField()),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=mekik_django.models.conversations.cascade_unread,
                        related_name="batches",
                        to="mekik_django.conversation",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(
                        fields=("conversation", "last_seq", "revision"), name="mekik_batch_place"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Interrupt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("source_key", models.CharField(max_length=64)),
                ("occurrence", models.IntegerField()),
                ("turn_number", models.IntegerField()),
                ("document", models.TextField()),
                ("permission", models.CharField(blank=True, max_length=255)),
                ("deadline", models.BigIntegerField(blank=True, null=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("open", "open"),
                            ("answered", "answered, waiting for the others"),
                            ("closed", "closed"),
                        ],
                        default="open",
                        max_length=8,
                    ),
                ),
                ("opened_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("decision", models.TextField(blank=True)),
                ("door", models.CharField(blank=True, max_length=16)),
                ("answered_at", models.DateTimeField(blank=True, null=True)),
                (
                    "answered_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="interrupts",
                        to="mekik_django.conversation",
                    ),
                ),
            ],
            options={
                "verbose_name": "interrupt",
                "verbose_name_plural": "interrupts",
                "indexes": [
                    models.Index(fields=["state", "opened_at"], name="mekik_interrupt_inbox"),
                    models.Index(fields=["conversation", "state"], name="mekik_interrupt_open"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("conversation", "source_key", "occurrence"), name="mekik_interrupt_id"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="JournalEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(max_length=64)),
                ("name", models.TextField()),
                ("value", models.TextField()),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="journal",
                        to="mekik_django.conversation",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("conversation", "digest"), name="mekik_journal_key")
                ],
            },
        ),
        migrations.CreateModel(
            name="LangGraphCheckpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread", models.CharField(max_length=64)),
                ("namespace", models.CharField(max_length=64)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("address", models.TextField()),
                ("encoding", models.CharField(max_length=64)),
                ("document", models.BinaryField()),
                ("metadata_encoding", models.CharField(max_length=64)),
                ("metadata", models.BinaryField()),
                (
                    "conversation",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="mekik_django.conversation",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["thread"], name="mekik_langgraph_thread"),
                    models.Index(fields=["namespace", "id"], name="mekik_langgraph_latest"),
                ],
            },
        ),
        migrations.CreateModel(
            name="LangGraphWrite",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("thread", models.CharField(max_length=64)),
                ("checkpoint", models.CharField(max_length=64)),
                ("digest", models.CharField(max_length=64)),
                ("address", models.TextField()),
                ("encoding", models.CharField(max_length=64)),
                ("value", models.BinaryField()),
                (
                    "conversation",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="mekik_django.conversation",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["thread"], name="mekik_langgraph_write_thread")],
                "constraints": [
                    models.UniqueConstraint(fields=("checkpoint", "digest"), name="mekik_langgraph_write")
                ],
            },
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.IntegerField()),
                ("door", models.CharField(max_length=16)),
                ("request", models.TextField()),
                ("start_seq", models.BigIntegerField()),
                ("start_revision", models.BigIntegerField()),
                ("client_key", models.CharField(blank=True, max_length=64, null=True)),
                ("task_id", models.CharField(blank=True, max_length=64)),
                ("status", models.CharField(default="running", max_length=12)),
                ("error", models.TextField(blank=True)),
                ("notes", models.TextField(default="{}")),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=mekik_django.models.conversations.cascade_unread,
                        related_name="turns",
                        to="mekik_django.conversation",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("conversation", "number"), name="mekik_turn_number"),
                    models.UniqueConstraint(
                        fields=("conversation", "client_key"), name="mekik_turn_client_key"
                    ),
                ],
            },
        ),
    ]
