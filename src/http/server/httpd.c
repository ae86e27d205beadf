/* lunatensor.httpd: the transport of `lunatensor serve`, on libmicrohttpd. It has no thread and never blocks
   on a client: `poll` moves bytes, and a connection that waits for the model is suspended. No callback calls
   Lua. */
#include "bind/lua_api.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define SERVER "lunatensor.HttpServer"

/* A body over the limit is read and dropped, since a client that is still sending may miss the refusal: but
   only up to this many times the limit. */
enum { MOST_DROPPED = 8, BLOCK_BYTES = 16384 };

typedef struct {
  char *bytes;
  size_t length, capacity;
} buffer;

typedef enum { RECEIVING, RECEIVED, HANDED_OVER } stage;

typedef struct exchange {
  struct exchange *next;
  lua_Integer id;
  struct MHD_Connection *connection; /* NULL once it is over */
  const char *method, *path;         /* the connection's */
  stage stage;
  bool suspended, abandoned;
  size_t received;
  buffer body;
  struct MHD_Response *response;
  unsigned status;
  buffer output;
  size_t sent;
  bool output_ended;
} exchange;

typedef struct {
  struct MHD_Daemon *daemon;
  exchange *exchanges; /* the oldest first */
  lua_Integer last_id;
  size_t max_body;
} server;

static bool append(buffer *self, const char *bytes, size_t length) {
  if (self->length + length > self->capacity) {
    char *grown = realloc(self->bytes, 2 * self->length + length);
    if (!grown) return false;
    self->bytes = grown;
    self->capacity = 2 * self->length + length;
  }
  if (length > 0) memcpy(self->bytes + self->length, bytes, length);
  self->length += length;
  return true;
}

static void empty(buffer *self) {
  free(self->bytes);
  *self = (buffer){0};
}

static void suspend(exchange *self) {
  self->suspended = true;
  MHD_suspend_connection(self->connection);
}

static void resume(exchange *self) {
  if (self->suspended && self->connection) MHD_resume_connection(self->connection);
  self->suspended = false;
}

static const char *header(const exchange *self, const char *name) {
  return MHD_lookup_connection_value(self->connection, MHD_HEADER_KIND, name);
}

static exchange *add_exchange(server *self, struct MHD_Connection *connection, const char *method,
                              const char *path) {
  exchange **end = &self->exchanges;
  while (*end) end = &(*end)->next;
  *end = malloc(sizeof **end);
  if (*end)
    **end = (exchange){.id = ++self->last_id, .connection = connection, .method = method, .path = path};
  return *end;
}

/* Whether to refuse the body unread. */
static bool is_hopeless(const server *owner, const exchange *self) {
  const char *declared = header(self, MHD_HTTP_HEADER_CONTENT_LENGTH);
  const size_t most = owner->max_body * (header(self, MHD_HTTP_HEADER_EXPECT) ? 1 : MOST_DROPPED);
  return declared && strtoull(declared, NULL, 10) > most;
}

/* Called for the headers, for each piece of the body, at its end, and after each resumption. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *piece, size_t *length,
                                  void **own) {
  (void)version;
  server *owner = context;
  exchange *self = *own;
  if (!self) {
    *own = self = add_exchange(owner, connection, method, path);
    if (!self) return MHD_NO;
    if (!is_hopeless(owner, self)) return MHD_YES;
    self->received = SIZE_MAX;
  } else if (self->abandoned) {
    return MHD_NO;
  } else if (self->response) {
    return MHD_queue_response(connection, self->status, self->response);
  } else if (*length > 0) {
    self->received += *length;
    if (self->received > MOST_DROPPED * owner->max_body) return MHD_NO;
    if (self->received <= owner->max_body && !append(&self->body, piece, *length)) return MHD_NO;
    *length = 0;
    return MHD_YES;
  }
  if (self->stage == RECEIVING) self->stage = RECEIVED;
  suspend(self);
  return MHD_YES;
}

static ssize_t on_writable(void *context, uint64_t position, char *block, size_t room) {
  (void)position;
  exchange *self = context;
  if (self->abandoned) return MHD_CONTENT_READER_END_WITH_ERROR;
  const size_t waiting = self->output.length - self->sent, length = waiting < room ? waiting : room;
  if (length == 0 && self->output_ended) return MHD_CONTENT_READER_END_OF_STREAM;
  if (length == 0) {
    self->output.length = self->sent = 0;
    suspend(self);
    return 0;
  }
  memcpy(block, self->output.bytes + self->sent, length);
  self->sent += length;
  return (ssize_t)length;
}

static void on_end(void *context, struct MHD_Connection *connection, void **own,
                   enum MHD_RequestTerminationCode why) {
  (void)context, (void)connection, (void)why;
  if (*own) ((exchange *)*own)->connection = NULL;
  *own = NULL;
}

static void remove_exchange(exchange **link) {
  exchange *self = *link;
  *link = self->next;
  if (self->response) MHD_destroy_response(self->response);
  empty(&self->body);
  empty(&self->output);
  free(self);
}

/* A listening socket, or -1 with the cause in `*problem`. libmicrohttpd's own would not tell the cause. */
static int open_socket(const char *host, const char *port, const char **problem) {
  struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE | AI_NUMERICSERV},
                  *found = NULL;
  const int status = getaddrinfo(host, port, &wanted, &found), on = 1;
  if (status != 0) {
    *problem = gai_strerror(status);
    return -1;
  }
  int listener = socket(found->ai_family, SOCK_STREAM, 0);
  if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(listener, found->ai_addr, found->ai_addrlen) != 0 || listen(listener, SOMAXCONN) != 0) {
    *problem = strerror(errno);
    if (listener >= 0) close(listener);
    listener = -1;
  }
  freeaddrinfo(found);
  return listener;
}

static void push_port(lua_State *L, int listener) {
  struct sockaddr_storage address;
  socklen_t length = sizeof address;
  char port[NI_MAXSERV] = "";
  if (getsockname(listener, (struct sockaddr *)&address, &length) == 0)
    getnameinfo((struct sockaddr *)&address, length, NULL, 0, port, sizeof port, NI_NUMERICSERV);
  lua_pushstring(L, port);
}

/* listen(host, port, bytes of a body, connections, seconds of silence) gives the server and its port, as a
   string; or nil and the cause. */
static int start_listening(lua_State *L) {
  const char *host = luaL_checkstring(L, 1), *port = luaL_checkstring(L, 2),
             *problem = "libmicrohttpd did not start";
  const size_t max_body = (size_t)luaL_checkinteger(L, 3);
  const unsigned connections = (unsigned)luaL_checkinteger(L, 4), timeout = (unsigned)luaL_checkinteger(L, 5);
  server *self = lt_lua_new_object(L, SERVER, sizeof *self);
  self->max_body = max_body;
  const int listener = open_socket(host, port, &problem);
  if (listener >= 0)
    self->daemon = MHD_start_daemon(MHD_USE_AUTO | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, on_request, self,
                                    MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_NOTIFY_COMPLETED, on_end,
                                    NULL, MHD_OPTION_CONNECTION_LIMIT, connections,
                                    MHD_OPTION_CONNECTION_TIMEOUT, timeout, MHD_OPTION_END);
  if (self->daemon) {
    push_port(L, listener);
  } else {
    lua_pushnil(L);
    lua_pushstring(L, problem);
  }
  return 2;
}

static server *check_server(lua_State *L) {
  server *self = luaL_checkudata(L, 1, SERVER);
  luaL_argcheck(L, self->daemon, 1, "the server is closed");
  return self;
}

static int close_server(lua_State *L) {
  server *self = luaL_checkudata(L, 1, SERVER);
  for (exchange *each = self->exchanges; each; each = each->next) {
    each->abandoned = true;
    resume(each);
  }
  if (self->daemon) MHD_stop_daemon(self->daemon);
  self->daemon = NULL;
  while (self->exchanges) remove_exchange(&self->exchanges);
  return 0;
}

/* libmicrohttpd doesn't watch a suspended connection. */
static bool has_hung_up(const exchange *self) {
  const int client = MHD_get_connection_info(self->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
  char byte = 0;
  const ssize_t length = recv(client, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
  return length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR);
}

static void set_string(lua_State *L, const char *name, const char *value) {
  lua_pushstring(L, value);
  lua_setfield(L, -2, name);
}

static void describe_request(lua_State *L, const server *owner, exchange *self) {
  set_string(L, "method", self->method);
  set_string(L, "path", self->path);
  set_string(L, "authorization", header(self, MHD_HTTP_HEADER_AUTHORIZATION));
  if (self->received <= owner->max_body) {
    lua_pushlstring(L, self->body.length ? self->body.bytes : "", self->body.length);
    lua_setfield(L, -2, "body");
  }
  empty(&self->body);
  self->stage = HANDED_OVER;
}

/* poll(the most seconds to wait) gives a list of events. A request is { id, method, path, authorization, body
   }, with no body if that is too large. Each is later followed by { id } alone, once it is answered or its
   client has left. */
static int poll_events(lua_State *L) {
  server *self = check_server(L);
  for (exchange *each = self->exchanges; each; each = each->next) {
    if (!each->connection || !each->suspended || !has_hung_up(each)) continue;
    each->abandoned = true;
    resume(each);
  }
  MHD_run_wait(self->daemon, (int32_t)(1000 * luaL_checknumber(L, 2)));
  lua_newtable(L);
  int count = 0;
  for (exchange **link = &self->exchanges; *link;) {
    exchange *each = *link;
    if (each->stage == (each->connection ? RECEIVED : HANDED_OVER)) {
      lua_newtable(L);
      lua_pushinteger(L, each->id);
      lua_setfield(L, -2, "id");
      if (each->connection) describe_request(L, self, each);
      lua_rawseti(L, -2, ++count);
    }
    if (each->connection)
      link = &each->next;
    else
      remove_exchange(link);
  }
  return 1;
}

/* NULL if its client has left. */
static exchange *check_exchange(lua_State *L) {
  exchange *found = check_server(L)->exchanges;
  for (const lua_Integer id = luaL_checkinteger(L, 2); found && found->id != id;) found = found->next;
  return found && found->connection ? found : NULL;
}

/* respond(id, status, headers by name, the body's length or nil for a stream) */
static int respond(lua_State *L) {
  exchange *self = check_exchange(L);
  if (!self || self->response) return 0;
  self->status = (unsigned)luaL_checkinteger(L, 3);
  luaL_checktype(L, 4, LUA_TTABLE);
  const uint64_t length = lua_isnoneornil(L, 5) ? MHD_SIZE_UNKNOWN : (uint64_t)luaL_checkinteger(L, 5);
  self->response = MHD_create_response_from_callback(length, BLOCK_BYTES, on_writable, self, NULL);
  self->abandoned |= !self->response;
  for (lua_pushnil(L); self->response && lua_next(L, 4); lua_pop(L, 1))
    MHD_add_response_header(self->response, luaL_checkstring(L, -2), luaL_checkstring(L, -1));
  resume(self);
  return 0;
}

/* send(id, bytes, whether they are the last) keeps what the client is not ready for. */
static int send_bytes(lua_State *L) {
  exchange *self = check_exchange(L);
  size_t length = 0;
  const char *bytes = luaL_checklstring(L, 3, &length);
  if (!self) return 0;
  self->abandoned |= !append(&self->output, bytes, length);
  self->output_ended = lua_toboolean(L, 4);
  resume(self);
  return 0;
}

/* Takes no more connections. Those that are open go on. */
static int stop_listening(lua_State *L) {
  const MHD_socket listener = MHD_quiesce_daemon(check_server(L)->daemon);
  if (listener != MHD_INVALID_SOCKET) close(listener);
  return 0;
}

LT_EXPORT int luaopen_lunatensor_httpd(lua_State *L) {
  static const luaL_Reg functions[] = {{"listen", start_listening}, {NULL, NULL}};
  static const luaL_Reg methods[] = {{"poll", poll_events},
                                     {"respond", respond},
                                     {"send", send_bytes},
                                     {"stop_listening", stop_listening},
                                     {NULL, NULL}};
  lt_lua_define_class(L, SERVER, methods, close_server);
  lua_newtable(L);
  lt_lua_set_functions(L, functions);
  return 1;
}
