from django.db import migrations, models

import mekik_django.models.conversations


class Migration(migrations.Migration):
    dependencies = [
        ("mekik_django", "0007_attachments"),
    ]

    operations = [
        migrations.CreateModel(
            name="CheckpointPiece",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "runtime",
                    models.CharField(choices=[("ilmek", "ilmek"), ("langgraph", "LangGraph")], max_length=16),
                ),
                ("name", models.CharField(max_length=32)),
                ("opening", models.BigIntegerField()),
                ("size", models.IntegerField()),
                ("data", models.BinaryField()),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=mekik_django.models.conversations.cascade_unread,
                        related_name="+",
                        to="mekik_django.conversation",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["conversation"], name="mekik_piece_conversation")],
                "constraints": [models.UniqueConstraint(fields=("name",), name="mekik_piece_name")],
            },
        ),
    ]
