sources += files(
  'initiator.c',
  'lines.c',
  'name.c',
  'pasted.c',
  'portal.c',
  'quantity.c',
  'secret.c',
  'url.c',
  'url_text.c',
)
