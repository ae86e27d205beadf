/* An HTTP client that is polled, and so never blocks for longer than it is told. It makes one request at a
 * time and keeps its connections between them. Redirects, retries and time limits are left to Lua. libcurl's
 * callbacks only fill buffers, since a Lua error must not pass through them. */
#include "http/http.h"

#include <curl/curl.h>

#define CLIENT_CLASS "lunatensor.HttpClient"

enum { HEAD_CAPACITY = 64 * 1024, BODY_CAPACITY = 256 * 1024, LONGEST_WAIT_MS = 1000 };

typedef struct {
  CURLM *multi;
  CURL *request; /* NULL between requests */
  struct curl_slist *headers;
  bool paused, finished;
  CURLcode result;
  size_t head_length, body_length;
  char failure[CURL_ERROR_SIZE], head[HEAD_CAPACITY], body[BODY_CAPACITY];
} client;

static size_t receive_header(char *line, size_t size, size_t count, void *context) {
  client *self = context;
  count *= size;
  if (count >= 5 && memcmp(line, "HTTP/", 5) == 0) self->head_length = 0;
  if (count > HEAD_CAPACITY - self->head_length) return 0;
  memcpy(self->head + self->head_length, line, count);
  self->head_length += count;
  return count;
}

static size_t receive_body(char *bytes, size_t size, size_t count, void *context) {
  client *self = context;
  count *= size;
  if (count > BODY_CAPACITY - self->body_length) {
    self->paused = true;
    return CURL_WRITEFUNC_PAUSE;
  }
  memcpy(self->body + self->body_length, bytes, count);
  self->body_length += count;
  return count;
}

static void end_request(client *self) {
  if (self->request) curl_multi_remove_handle(self->multi, self->request);
  curl_easy_cleanup(self->request);
  curl_slist_free_all(self->headers);
  self->request = NULL, self->headers = NULL;
  self->paused = self->finished = false;
  self->head_length = self->body_length = 0;
  self->failure[0] = '\0';
}

static int close_client(lua_State *L) {
  client *self = luaL_checkudata(L, 1, CLIENT_CLASS);
  end_request(self);
  if (self->multi) curl_multi_cleanup(self->multi);
  self->multi = NULL;
  return 0;
}

static int new_client(lua_State *L) {
  client *self = lt_lua_new_object(L, CLIENT_CLASS, sizeof *self);
  /* It is counted, and never undone: the host may be using libcurl too. */
  if (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK) self->multi = curl_multi_init();
  return self->multi ? 1 : luaL_error(L, "cannot start libcurl");
}

static client *check_busy(lua_State *L) {
  client *self = luaL_checkudata(L, 1, CLIENT_CLASS);
  luaL_argcheck(L, self->request, 1, "no request is under way");
  return self;
}

static void set_headers(lua_State *L, client *self, int list) {
  for (int i = 1; i <= (int)lt_lua_length(L, list); i++) {
    lua_rawgeti(L, list, i);
    struct curl_slist *longer = curl_slist_append(self->headers, luaL_checkstring(L, -1));
    if (!longer) luaL_error(L, "out of memory");
    self->headers = longer;
    lua_pop(L, 1);
  }
  curl_easy_setopt(self->request, CURLOPT_HTTPHEADER, self->headers);
}

static void set_transport(client *self) {
  CURL *request = self->request;
  curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
  /* A paused HTTP/2 stream is buffered inside libcurl, by the tens of megabytes. */
  curl_easy_setopt(request, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
  curl_easy_setopt(request, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(request, CURLOPT_ERRORBUFFER, self->failure);
  curl_easy_setopt(request, CURLOPT_HEADERFUNCTION, receive_header);
  curl_easy_setopt(request, CURLOPT_HEADERDATA, self);
  curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, receive_body);
  curl_easy_setopt(request, CURLOPT_WRITEDATA, self);
}

/* client:start(method, url, headers, ca_file, ca_folder) */
static int start(lua_State *L) {
  static const char *const methods[] = {"GET", "HEAD", NULL};
  client *self = luaL_checkudata(L, 1, CLIENT_CLASS);
  long bodiless = luaL_checkoption(L, 2, NULL, methods);
  const char *url = luaL_checkstring(L, 3);
  luaL_checktype(L, 4, LUA_TTABLE);
  const char *ca_file = luaL_optstring(L, 5, NULL), *ca_folder = luaL_optstring(L, 6, NULL);
  luaL_argcheck(L, self->multi, 1, "closed");
  end_request(self);
  self->request = curl_easy_init();
  if (!self->request) return luaL_error(L, "out of memory");
  set_transport(self);
  set_headers(L, self, 4);
  curl_easy_setopt(self->request, CURLOPT_URL, url);
  curl_easy_setopt(self->request, CURLOPT_NOBODY, bodiless);
  if (ca_file) curl_easy_setopt(self->request, CURLOPT_CAINFO, ca_file);
  if (ca_file || ca_folder) curl_easy_setopt(self->request, CURLOPT_CAPATH, ca_folder);
  CURLMcode code = curl_multi_add_handle(self->multi, self->request);
  return code == CURLM_OK ? 0 : luaL_error(L, "%s", curl_multi_strerror(code));
}

static void finish(client *self, CURLcode result) {
  self->finished = true;
  self->result = result;
}

static void advance(client *self) {
  int remaining = 0;
  if (self->paused) {
    self->paused = false;
    CURLcode result = curl_easy_pause(self->request, CURLPAUSE_CONT);
    if (result != CURLE_OK) finish(self, result);
  }
  if (curl_multi_perform(self->multi, &remaining) != CURLM_OK) finish(self, CURLE_OUT_OF_MEMORY);
  const CURLMsg *message = curl_multi_info_read(self->multi, &remaining);
  if (message && message->msg == CURLMSG_DONE) finish(self, message->data.result);
}

/* client:poll(seconds): the bytes of the body that came, and whether the request is over. */
static int poll_client(lua_State *L) {
  client *self = check_busy(L);
  double milliseconds = luaL_checknumber(L, 2) * 1000;
  if (!self->finished && !self->paused && milliseconds >= 1)
    curl_multi_poll(self->multi, NULL, 0,
                    milliseconds < LONGEST_WAIT_MS ? (int)milliseconds : LONGEST_WAIT_MS, NULL);
  if (!self->finished) advance(self);
  lua_pushlstring(L, self->body, self->body_length);
  self->body_length = 0;
  lua_pushboolean(L, self->finished);
  return 2;
}

/* client:response(): the status, the lines of the head, and the whole address that a redirect names. */
static int response(lua_State *L) {
  client *self = check_busy(L);
  long status = 0;
  const char *location = NULL;
  curl_easy_getinfo(self->request, CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(self->request, CURLINFO_REDIRECT_URL, &location);
  lua_pushinteger(L, status);
  lua_pushlstring(L, self->head, self->head_length);
  lua_pushstring(L, location);
  return 3;
}

static bool may_pass(CURLcode result) {
  return result == CURLE_PARTIAL_FILE || result == CURLE_RECV_ERROR || result == CURLE_SEND_ERROR ||
         result == CURLE_GOT_NOTHING || result == CURLE_OPERATION_TIMEDOUT ||
         result == CURLE_SSL_CONNECT_ERROR;
}

/* client:failure(): nothing, or why a finished request failed and whether another try may do better. */
static int failure(lua_State *L) {
  client *self = check_busy(L);
  if (!self->finished || self->result == CURLE_OK) return 0;
  lua_pushstring(L, self->failure[0] ? self->failure : curl_easy_strerror(self->result));
  lua_pushboolean(L, may_pass(self->result));
  return 2;
}

/* origin(url): "scheme://host:port" as libcurl will read it, or nothing unless it is an HTTP or HTTPS
 * address. */
static int origin(lua_State *L) {
  const char *text = luaL_checkstring(L, 1);
  char *scheme = NULL, *host = NULL, *port = NULL, joined[320];
  CURLU *url = curl_url();
  bool valid = url && curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK &&
               curl_url_get(url, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
               curl_url_get(url, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
               curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
               (strcmp(scheme, "http") == 0 || strcmp(scheme, "https") == 0) &&
               snprintf(joined, sizeof joined, "%s://%s:%s", scheme, host, port) < (int)sizeof joined;
  curl_free(scheme), curl_free(host), curl_free(port);
  curl_url_cleanup(url);
  lua_pushstring(L, valid ? joined : NULL);
  return 1;
}

void lt_open_client(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"start", start}, {"poll", poll_client}, {"response", response}, {"failure", failure}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"client", new_client}, {"origin", origin}, {NULL, NULL}};
  lt_lua_define_class(L, CLIENT_CLASS, methods, close_client);
  lt_lua_set_functions(L, functions);
}
