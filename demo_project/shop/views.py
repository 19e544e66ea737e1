from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render

from demo_project.examples import EXAMPLES


def chat(request: HttpRequest, slug: str = "refund") -> HttpResponse:
    example = next((example for example in EXAMPLES if example.slug == slug), None)
    if example is None:
        raise Http404
    return render(request, "shop/chat.html", {"example": example, "examples": EXAMPLES})
