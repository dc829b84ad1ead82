package treadle;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** A package that {@code treadle compile} wrote. Its memory is freed when it and all its chats are closed. */
public final class Model implements AutoCloseable {
  /** As treadle_model_options; 0 asks for the default. */
  public static final class Options {
    public String device = "auto";
    public int context;
    public int threads;
    /** What the function in a library from {@code compile --emit} returned to the app's own native code. */
    public long library;
  }

  private long handle;

  public Model(String packageFolder, Options options) {
    load(Native.withoutZero(packageFolder, "a path"), null, options);
  }

  /** Takes the package's files by their paths in it, as direct buffers: an app's mapped assets, for one. */
  public Model(Map<String, ByteBuffer> files, Options options) {
    StringBuilder names = new StringBuilder();
    List<ByteBuffer> buffers = new ArrayList<>();
    for (Map.Entry<String, ByteBuffer> file : files.entrySet()) {
      if (!file.getValue().isDirect()) throw new TreadleException(file.getKey() + " must be in a direct buffer");
      names.append(Native.withoutZero(file.getKey(), "a path")).append('\0');
      buffers.add(file.getValue().slice());
    }
    load(names.toString(), buffers.toArray(new ByteBuffer[0]), options);
  }

  /** The device in use, such as "cpu" or "vulkan:0". */
  public synchronized String device() {
    return Native.text(Native.device(open()));
  }

  /** An empty {@code system} leaves the system message to the model's template. */
  public synchronized Chat newChat(String system) {
    double[] advised = new double[5];
    Native.defaults(open(), advised);
    return new Chat(Native.createChat(open(), Native.bytes(Native.withoutZero(system, "a system message"))), advised);
  }

  @Override
  public synchronized void close() {
    Native.freeModel(handle);
    handle = 0;
  }

  private void load(String names, ByteBuffer[] buffers, Options options) {
    byte[] device = Native.bytes(Native.withoutZero(options.device, "a device's name"));
    handle = Native.load(Native.bytes(names), buffers, device, options.context, options.threads, options.library);
  }

  private long open() {
    if (handle == 0) throw new IllegalStateException("the model is closed");
    return handle;
  }
}
